// Prepares a plan.
#include <set>

#include "exec/plan/bindings.hpp"
#include "exec/plan/decomposed_call.hpp"
#include "exec/plan/join_places.hpp"
#include "exec/plan/plan.hpp"
#include "exec/plan/python_numbers.hpp"
#include "exec/reference/reference.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {

namespace {

/// Returns the name of the op that a `with_effects` node wraps. For any other node, returns the name of its own op.
std::string called_op(Node node) {
  const std::vector<Arg> args = node.op().name == "higher_order.with_effects" ? node.args() : std::vector<Arg>();
  const std::string text = args.size() > 1 ? args[1].value_or(Foreign()).text : "";
  const std::size_t start = text.find("torch.ops.");
  if (start == std::string::npos) return node.op().name;
  const std::string name = text.substr(start + 10, text.find('"', start) - start - 10);
  return name.ends_with(".default") ? name.substr(0, name.size() - 8) : name;
}

/// Whether the node is a print op. weft never prints, so the executor skips such nodes.
bool only_prints(Node node) {
  return !node.op().is_known() && (called_op(node) == "aten._print" || node.op().name == "higher_order.print");
}

}  // namespace

bool needs_kernel(Node node) {
  if (only_prints(node) || is_python_arithmetic(node)) return false;
  const OpFamily family = node.op().family;
  if (family == OpFamily::scalar || family == OpFamily::region || family == OpFamily::view) return false;
  const auto is_view = [](Value result) { return static_cast<bool>(result.base()); };
  return !node.op().is_known() || node.effects().any() || !std::ranges::all_of(node.results(), is_view);
}

Status check_runnable(const Graph& graph, HasKernel has_kernel, std::string_view runner) {
  if (const Status verified = verify(graph); !verified) return verified.error().at("the graph is malformed");
  std::set<std::string> missing;
  for_each_nested_node(graph, [&](Node node) {
    if (is_runnable(node, has_kernel)) return;
    const bool is_opaque_call = !node.op().is_known() && node.context().find_op(node.op().name);
    missing.insert(called_op(node) + (is_opaque_call ? " (with these arguments or dtypes, or under autocast)" : ""));
  });
  return missing.empty() ? Status() : unsupported("{} has no kernel for {}", runner, join(missing));
}

class Planner {
 public:
  explicit Planner(Plan& plan) : plan_(plan), backend_(*plan.backend_) {}

  Status plan(const Graph& graph, const SideTable<ValueId, const Tensor*>& given) {
    Scope scope;
    std::map<std::pair<std::byte*, std::size_t>, Buffer*> weights;
    for (const Value input : graph.inputs()) {
      if (input.is_tensor() && is_effect_token(input.input()->metadata))
        scope[input] = allocate(contiguous_tensor(input.dtype(), {0}));
      const Tensor* tensor = given.get(input);
      if (!tensor) continue;
      if (const Status fits = bindings_.bind(input.meta(), tensor->meta()); !fits)
        return fits.error().at("input " + quote(input.name()));
      const bool is_user = input.input()->kind == InputKind::user;
      Buffer* buffer = is_user ? nullptr : weights[{tensor->storage().data(), tensor->storage().size()}];
      if (!buffer)
        buffer = &plan_.buffers_.emplace_back(
            Buffer{Buffer::Kind::given, tensor->storage().size(), tensor->storage().data(), tensor->owner()});
      if (is_user) plan_.inputs_.push_back({tensor->meta(), buffer});
      if (!is_user) weights[{buffer->data, buffer->size}] = buffer;
      const bool is_marked = input.input()->metadata.contains(fused::prepack_mark);
      // A weight that may change has been copied, so a weight that is still at its original address is constant.
      if (is_marked && !is_user && buffer->data == input.input()->data.data()) backend_.may_pack(&buffer->data);
      TensorMeta meta = tensor->meta();
      // Inference sees the device that the graph was traced on, whichever device actually runs the plan.
      meta.device = input.meta().device;
      scope[input] = {meta, buffer};
    }
    WEFT_TRY(plan_nodes(graph, scope, plan_.sequences_[0]));
    WEFT_TRY(plan_outputs(graph, scope, plan_.sequences_[0]));
    WEFT_TRY(backend_.finish(plan_.sequences_, plan_.buffers_));
    return plan_.place_temporaries();
  }

 private:
  /// What the planner knows about a value.
  struct Bound {
    Type type = ScalarMeta{};
    Buffer* buffer = nullptr;
    /// If the value is computed directly into a join, its layout in the join's buffer. Inference still uses `type`.
    std::optional<TensorMeta> place{};
    /// Whether the value is the result of an activation that the preceding kernel has already applied.
    bool is_absorbed = false;
    /// The value of a floating-point scalar, which a `Type` cannot hold.
    std::optional<double> number{};
  };
  using Scope = SideTable<ValueId, Bound>;

  Bound allocate(const TensorMeta& meta) {
    return {meta, &plan_.buffers_.emplace_back(
                      Buffer{.size = storage_bytes(meta), .live_start = point_, .live_end = point_})};
  }

  /// Returns a view of the value, and extends the live range of its buffer to the current program point.
  View use(const Bound& bound) const {
    bound.buffer->live_end = point_;
    return View::of(bound.place ? *bound.place : *bound.type.tensor(), &bound.buffer->data);
  }

  void add_step(Steps& steps, Node node, Step step) { steps.push_back({node, std::move(step), {}, point_++}); }

  void add_tasks(Steps& steps, Node node, Tasks tasks, bool overwrite) {
    for (Task& task : tasks) {
      task.node = node;
      task.overwrites |= overwrite;
    }
    const std::size_t first = std::exchange(point_, point_ + tasks.size());
    steps.push_back({node, nullptr, std::move(tasks), first});
  }

  Status add_copy(Steps& steps, Node node, const View& from, const View& to) {
    if (std::optional<Tasks> tasks = backend_.lower_copy(from, to)) {
      add_tasks(steps, node, std::move(*tasks), true);
      return {};
    }
    WEFT_ASSIGN(Step step, backend_.prepare_copy(from, to));
    add_step(steps, node, std::move(step));
    return {};
  }

  /// Adds the call's tasks if the backend has any, and otherwise its step.
  Status add_call(Steps& steps, Node node, KernelCall call) {
    const auto make_temporary = [&](DType dtype, const Extents& sizes) -> Result<View> {
      const TensorMeta meta = contiguous_tensor(dtype, {sizes.begin(), sizes.end()});
      WEFT_TRY(check_meta(meta));
      return use(allocate(meta));
    };
    const bool overwrites = node.effects().writes || copies_the_storage(node);
    // If nothing reads the later results of an op, such as the indices of a max pool, tasks compute only the first.
    KernelCall trimmed = call;
    const auto is_unread = [](Value result) { return result.use_count() == 0; };
    if (const Values results = node.results(); !node.op().returns_list && call.results.size() > 1 &&
                                               std::all_of(results.begin() + 1, results.end(), is_unread))
      trimmed.results.resize(1);
    const std::size_t buffer_count = plan_.buffers_.size();
    if (std::optional<Tasks> tasks = backend_.lower(trimmed, make_temporary)) {
      add_tasks(steps, node, std::move(*tasks), overwrites);
      return {};
    }
    plan_.buffers_.resize(buffer_count);
    WEFT_ASSIGN(Step step, backend_.prepare(std::move(call), make_temporary, overwrites));
    add_step(steps, node, std::move(step));
    return {};
  }

  Status plan_nodes(const Graph& graph, Scope& scope, Steps& steps) {
    const JoinPlaces places = join_places(graph, bindings_);
    for (Node node = graph.first_node(); node; node = node.next()) {
      ++point_;
      if (only_prints(node)) {
        for (const Value token : node.results()) {
          if (token.is_tensor()) scope[token] = allocate(contiguous_tensor(token.dtype(), {0}));
        }
        continue;
      }
      const Status status = node.op().family == OpFamily::region ? plan_region(node, scope, steps)
                            : is_python_arithmetic(node)         ? plan_arithmetic(node, scope)
                                                                 : plan_call(node, places, scope, steps);
      if (!status) return status.error().at(describe(node));
    }
    return {};
  }

  /// Returns the node's arguments, with each computed scalar replaced by its value.
  static Result<std::vector<Arg>> resolved_args(Node node, const Scope& scope) {
    std::vector<Arg> args = node.args();
    Status status;
    for (Arg& arg : args) {
      arg.for_each_leaf([&](Arg& leaf) {
        const Value value = leaf.value_or(Value());
        const ScalarMeta* scalar = value ? scope.get(value).type.scalar() : nullptr;
        if (!scalar) return;
        if (const std::optional<double> number = scope.get(value).number) return void(leaf = *number);
        if (!scalar->value.is_constant())
          status = unsupported("the value of {} does not follow from the input sizes", describe(value));
        leaf = scalar->kind == ScalarMeta::Kind::boolean ? Arg(scalar->value != 0) : Arg(scalar->value.constant());
      });
    }
    WEFT_TRY(status);
    return args;
  }

  static Status plan_arithmetic(Node node, Scope& scope) {
    WEFT_ASSIGN(const std::vector<Arg> args, resolved_args(node, scope));
    WEFT_ASSIGN(const Arg value, evaluate_python_arithmetic(node, args));
    scope[node.result()] = value.get<double>()
                               ? Bound{.number = *value.get<double>()}
                               : Bound{ScalarMeta{ScalarMeta::Kind::integer, *value.get<std::int64_t>()}};
    return {};
  }

  /// Gives a result its buffer: the base's buffer for a view, and a new buffer for any other tensor.
  Result<Bound> bind_result(Value result, const Inferred::Item& item, const Scope& scope) {
    if (item.type.scalar()) return Bound{item.type};
    // A kernel does not compute a by-product that inference leaves empty, whatever shape the graph records for it.
    if (item.varies && is_empty(*item.type.tensor()) && result.use_count() == 0)
      return allocate(contiguous_tensor(result.dtype(), {0}));
    TensorMeta meta = item.varies ? bindings_.evaluate(result.meta()) : *item.type.tensor();
    if (item.base) {
      const Bound& base = scope.get(item.base);
      if (!meta.layout) meta.layout = base.type.tensor()->layout;
      if (storage_bytes(meta) > base.buffer->size)
        return invalid("the view {} lies outside its storage", to_string(meta));
      return Bound{meta, base.buffer};
    }
    if (item.varies && item.type.tensor()->numel() != meta.numel())
      return invalid("{} has the wrong size", describe(result));
    // If inference leaves the layout unspecified, use the layout recorded in the graph, on which later views rely.
    if (!meta.layout) meta.layout = bindings_.evaluate(result.meta()).layout;
    if (!is_static(meta) || !is_dense(meta)) meta.layout = contiguous_layout(meta.sizes);
    if (!is_static(meta))
      return unsupported("the sizes {} do not follow from the input sizes", to_string(result.sizes()));
    WEFT_TRY(check_meta(meta));
    return allocate(meta);
  }

  /// Like the overload above, but also handles a join whose buffer is already allocated, and a result that can be
  /// computed directly into a join.
  Result<Bound> bind_result(Value result, const Inferred::Item& item, const JoinPlaces& places, Scope& scope) {
    if (scope.get(result).buffer && scope.get(result).type == item.type) return scope.get(result);
    const auto found = places.find(result);
    if (found == places.end() || found->second.meta.sizes != item.type.tensor()->sizes)
      return bind_result(result, item, scope);
    const auto& [join, place] = found->second;
    if (!item.base && !scope.get(join).buffer) scope[join] = allocate(bindings_.evaluate(join.meta()));
    Buffer* joined = scope.get(join).buffer;
    if (item.base && scope.get(item.base).buffer != joined) return bind_result(result, item, scope);
    return Bound{item.type, joined, place};
  }

  /// Binds the result of an op that copies its operand's storage. As in PyTorch, the result gets a copy of the whole
  /// storage, and has the operand's strides and offset.
  Result<Bound> bind_storage_copy(Node node, const Bound& operand, Steps& steps) {
    Bound copy = allocate(*operand.type.tensor());
    const Buffer* from = operand.buffer;
    copy.buffer->size = from->size;
    const TensorMeta& meta = *copy.type.tensor();
    if (meta.numel() * item_size(meta.dtype) == static_cast<std::int64_t>(from->size)) return copy;
    operand.buffer->live_end = point_;
    const auto bytes = [&](const Buffer* buffer) {
      return View::row_major(&buffer->data, DType::u8, {static_cast<std::int64_t>(from->size)});
    };
    WEFT_TRY(add_copy(steps, node, bytes(from), bytes(copy.buffer)));
    return copy;
  }

  /// Returns the activation that is the only reader of the node's result, if the node's kernel can apply that
  /// activation too. Otherwise returns a null node.
  Node absorbed_activation(Node node) const {
    if (!backend_.applies_activation(node) || node.result().aliasing() != Aliasing::fresh) return {};
    const Node user = sole_user(node.result());
    const bool fits = user && fused::activation_of(user.op(), user.arg("approximate")) &&
                      user.result().type() == node.result().type();
    return fits && !fused::activation_of(node.op(), node.arg("approximate")) ? user : Node();
  }

  Status plan_call(Node node, const JoinPlaces& places, Scope& scope, Steps& steps) {
    if (node.result_count() == 1 && scope.get(node.result()).is_absorbed) return {};
    WEFT_ASSIGN(std::vector<Arg> args, resolved_args(node, scope));
    WEFT_ASSIGN(const Inferred inferred,
                infer_again(node, args, [&](Value value) -> const Type& { return scope.get(value).type; }));
    if (inferred.results.size() != node.result_count())
      return invalid("with these input sizes the op has {} results", inferred.results.size());
    const auto view_of = [&](Value value) { return use(scope.get(value)); };
    KernelCall call{node.context(), node.op(), std::move(args), view_of, {}};
    const Node absorbed = absorbed_activation(node);
    bool computes = node.effects().writes;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const bool keeps_layout =
          copies_the_storage(node) && !may_have_zero_stride(*scope.get(node.operand(0)).type.tensor());
      WEFT_ASSIGN(const Bound bound, keeps_layout ? bind_storage_copy(node, scope.get(node.operand(0)), steps)
                                                  : bind_result(absorbed && i == 0 ? absorbed.result() : node.result(i),
                                                                inferred.results[i], places, scope));
      scope[node.result(i)] = bound;
      if (bound.buffer) call.results.push_back(use(bound));
      computes |= bound.buffer && !inferred.results[i].base;
    }
    if (!computes) return {};
    if (node.op().decompose && lacks_kernel(node, backend_.kernels()))
      return plan_decomposed(node, std::move(call.args), inferred, scope, steps);
    if (absorbed) {
      call.activation = fused::activation_of(absorbed.op(), absorbed.arg("approximate"));
      const Bound result = scope.get(node.result());
      scope[absorbed.result()] = {result.type, result.buffer, result.place, true};
    }
    return add_call(steps, node, std::move(call));
  }

  /// Plans the decomposition of a call whose results have their buffers, and then the copies into those buffers.
  Status plan_decomposed(Node node, std::vector<Arg> args, const Inferred& inferred, const Scope& outer, Steps& steps) {
    const auto type_of = [&](Value value) -> const Type& { return outer.get(value).type; };
    WEFT_ASSIGN(DecomposedCall call, decompose_call(node, std::move(args), type_of, backend_.kernels()));
    Scope scope;
    for (std::size_t i = 0; const Value input : call.graph.inputs()) {
      WEFT_ASSIGN(scope[input], i < call.operands.size() ? outer.get(call.operands[i++]) : bind_constant(input));
    }
    WEFT_TRY(plan_nodes(call.graph, scope, steps));
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const Value computed = call.graph.output(i).value.value_or(Value());
      if (computed && computed.is_tensor() && !inferred.results[i].base && !is_empty(computed.meta()))
        WEFT_TRY(add_copy(steps, node, use(scope.get(computed)), use(outer.get(node.result(i)))));
    }
    plan_.decompositions_.push_back(std::move(call.graph));
    return {};
  }

  Result<Bound> bind_constant(Value constant) {
    if (!backend_.reads_host_memory()) return unsupported("this device cannot read the constants of a decomposition");
    WEFT_ASSIGN(const Tensor copy, Tensor::copy_of(constant.meta(), constant.input()->data));
    return Bound{copy.meta(), &plan_.buffers_.emplace_back(Buffer{Buffer::Kind::given, copy.storage().size(),
                                                                  copy.storage().data(), copy.owner()})};
  }

  Result<std::vector<Bound>> plan_body(const Graph& body, const Arg::List& operands, const Scope& outer, Steps& steps) {
    Scope scope;
    const Values inputs = body.inputs();
    for (std::size_t i = 0; i < inputs.size(); ++i) scope[inputs[i]] = outer.get(*operands[i].get<Value>());
    WEFT_TRY(plan_nodes(body, scope, steps));
    std::vector<Bound> results;
    for (const Output& output : body.outputs()) results.push_back(scope.get(*output.value.get<Value>()));
    return results;
  }

  Status plan_region(Node node, Scope& scope, Steps& steps) {
    if (node.is("higher_order.cond")) return plan_cond(node, scope, steps);
    if (node.is("higher_order.wrap_with_autocast") && node.arg("enabled") == Arg(true))
      return unsupported("weft cannot run autocast");
    if (!node.arg("body").get<Subgraph>()) return unsupported("there is no kernel");
    WEFT_ASSIGN(const std::vector<Bound> results,
                plan_body(**node.arg("body").get<Subgraph>(), node.arg("operands").items(), scope, steps));
    for (std::size_t i = 0; i < results.size(); ++i) scope[node.result(i)] = results[i];
    return {};
  }

  /// If the predicate is a scalar, only the branch that is taken is planned. If the predicate is a tensor, both
  /// branches are planned, and each ends by copying its outputs into the same result buffers.
  Status plan_cond(Node node, Scope& scope, Steps& steps) {
    const Value predicate = node.operand("pred");
    const auto branch = [&](bool taken) { return *node.arg(taken ? "true_fn" : "false_fn").get<Subgraph>(); };
    const Arg::List operands = node.arg("operands").items();
    if (!predicate || !predicate.is_tensor()) {
      const Size value = predicate                          ? scope.get(predicate).type.scalar()->value
                         : node.arg("pred").number() != 0.0 ? 1
                                                            : 0;
      if (!value.is_constant()) return unsupported("the predicate does not follow from the input sizes");
      WEFT_ASSIGN(const std::vector<Bound> results, plan_body(*branch(value != 0), operands, scope, steps));
      for (std::size_t i = 0; i < results.size(); ++i) scope[node.result(i)] = results[i];
      return {};
    }
    if (!backend_.can_branch()) return unsupported("this device cannot branch on a tensor");
    if (scope.get(predicate).type.tensor()->numel() != 1) return invalid("the predicate must have one element");
    const View test = use(scope.get(predicate));
    const View flag = use(allocate(contiguous_tensor(DType::boolean, scope.get(predicate).type.tensor()->sizes)));
    for (const Value result : node.results()) {
      if (!result.is_tensor()) return unsupported("a result is not a tensor");
      const Inferred::Item recorded{bindings_.evaluate(result.meta())};
      WEFT_ASSIGN(scope[result], bind_result(result, recorded, scope));
    }
    const std::array branches{&plan_.sequences_.emplace_back(), &plan_.sequences_.emplace_back()};
    for (const bool taken : {false, true}) {
      WEFT_ASSIGN(const std::vector<Bound> results, plan_body(*branch(taken), operands, scope, *branches[taken]));
      for (std::size_t i = 0; i < results.size(); ++i) {
        const View from = use(results[i]), to = use(scope.get(node.result(i)));
        if (from.sizes != to.sizes) return invalid("with these sizes the branches differ in result {}", i);
        WEFT_TRY(add_copy(*branches[taken], node, from, to));
      }
    }
    add_step(steps, node, [decide = copy_step(test, flag), flag, branches]() -> Status {
      WEFT_TRY(decide());
      return run_steps(*branches[*flag.data() != std::byte{0}]);
    });
    return {};
  }

  Status plan_outputs(const Graph& graph, const Scope& scope, Steps& steps) {
    ++point_;
    std::vector<std::pair<Bound, Bound>> write_backs;
    const SideTable<ValueId, Value> targets = write_back_targets(graph);
    for (const Output& output : graph.outputs()) {
      const Value value = output.value.value_or(Value());
      if (!value || !value.is_tensor() || output.kind == OutputKind::kept || is_effect_token(output.metadata)) continue;
      Bound bound = scope.get(value);
      if (output.kind == OutputKind::user) {
        if (targets.get(value)) bound = scope.get(targets.get(value));
        if (bound.buffer->kind == Buffer::Kind::temporary)
          plan_.returned_.emplace_back(bound.buffer)->kind = Buffer::Kind::returned;
        plan_.outputs_.push_back({*bound.type.tensor(), bound.buffer});
        continue;
      }
      if (const Sizes& sizes = bound.type.tensor()->sizes; sizes != scope.get(output.target).type.tensor()->sizes) {
        return invalid("{} has the sizes {}, and cannot be written back to {}", describe(value), to_string(sizes),
                       describe(output.target));
      }
      if (bound.buffer->kind == Buffer::Kind::given) {  // An earlier write-back may overwrite this input.
        const Bound saved = allocate(contiguous_tensor(value.dtype(), bound.type.tensor()->sizes));
        WEFT_TRY(add_copy(steps, {}, use(bound), use(saved)));
        bound = saved;
      }
      write_backs.emplace_back(bound, scope.get(output.target));
    }
    for (const auto& [from, to] : write_backs) WEFT_TRY(add_copy(steps, {}, use(from), use(to)));
    return {};
  }

  Plan& plan_;
  Backend& backend_;
  Bindings bindings_;
  /// The current program point, which counts nodes, steps and tasks. Buffers that are live at the same point do not
  /// share memory.
  std::size_t point_ = 0;
};

Result<std::unique_ptr<Plan>> Plan::prepare(const Graph& graph, const std::map<ValueId, Tensor>& weights,
                                            std::span<const Tensor> inputs, std::unique_ptr<Backend> backend) {
  SideTable<ValueId, const Tensor*> given;
  for (const auto& [value, tensor] : weights) given[value] = &tensor;
  for (std::size_t i = 0; const Value input : tensor_inputs(graph)) given[input] = &inputs[i++];
  auto plan = std::make_unique<Plan>(std::move(backend));
  WEFT_TRY(Planner(*plan).plan(graph, given));
  return plan;
}

}  // namespace weft::inline v1::detail
