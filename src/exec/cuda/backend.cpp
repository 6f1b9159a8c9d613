#include "exec/cuda/backend.hpp"

#include "exec/cuda/chain_time.hpp"
#include "exec/cuda/gemm.hpp"
#include "exec/cuda/plain_forms.hpp"
#include "exec/cuda/product_time.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

/// Appends one member for each matrix of a product's batch.
void add_members(const Loop& product, std::vector<cuda::Gemm>& group) {
  const std::int64_t m = product.rank - 3, n = m + 1, k = m + 2;
  const Extents& sizes = product.result().sizes;
  for (std::int64_t i = 0; i < product.result().numel(0, m); ++i) {
    const auto matrix = [&]<class T>(int v, std::int64_t row, std::int64_t column, T*) -> cuda::Matrix<T> {
      if (!product.views[v]) return {};
      const View& view = *product.views[v];
      std::int64_t offset = 0;
      for (std::int64_t d = m, rest = i; d-- > 0; rest /= sizes[d]) offset += rest % sizes[d] * view.strides[d];
      return {view.data() + offset * item_size(view.dtype), view.strides[row], view.strides[column]};
    };
    constexpr const void* read = nullptr;
    constexpr void* written = nullptr;
    group.push_back({sizes[m], sizes[n], product.combines_nothing ? 0 : sizes[k], matrix(1, m, k, read),
                     matrix(2, k, n, read), matrix(3, m, n, read), matrix(0, m, n, written), product.arguments.alpha,
                     product.arguments.beta, product.arguments.activation});
  }
}

bool may_fault(const Loop& loop) {
  const LoopKind kind = loop.arguments.kind;
  if (kind == LoopKind::integer_map)
    return formulas::divides(loop.arguments.formula) && (loop.views[2] || loop.arguments.integers[1] == 0);
  return loop.can_fault || (kind != LoopKind::map && loop.arguments.arity > 0);
}

}  // namespace

bool GpuBackend::applies_activation(Node node) const {
  const OpGroup* const group = group_of(node.op());
  if (!group) return false;
  const bool is_norm = *group == OpGroup::lines && node.op().param_index("eps");
  return (*group == OpGroup::product || *group == OpGroup::pointwise || is_norm) &&
         check_arithmetic(node.result().dtype());
}

Result<Step> GpuBackend::prepare(KernelCall call, MakeTemporary make_temporary, bool overwrites) {
  if (!overwrites && try_to_add_as_bias(call)) return in_sequence({});
  return prepare_members(call, [&](std::span<const KernelCall> members) -> Result<Step> {
    LoopLowering lowering(make_temporary, options_.allow_tf32);
    for (const KernelCall& member : members) WEFT_TRY(lowering.add(member));
    return add_rounds(lowering, overwrites);
  });
}

Result<Step> GpuBackend::prepare_copy(const View& from, const View& to) {
  const auto no_temporary = [](DType, const Extents&) -> Result<View> {
    return invalid("the views of a copy overlap");
  };
  LoopLowering lowering(no_temporary, false);
  WEFT_TRY(lowering.add_move({from, to}));
  return add_rounds(lowering, true);
}

bool GpuBackend::try_to_add_as_bias(const KernelCall& call) {
  const Loop* const latest = builder_.latest_lone_loop();
  if (call.op.name != "aten.add.Tensor" || call.arg("alpha").number() != 1.0 || !latest || !latest->is_product() ||
      latest->views[3] || latest->arguments.activation != cpu::Activation::none)
    return false;
  // Such a bias keeps a product from cuBLASLt, and only aligned halves are added quickly.
  if (!gpu_.is_hopper || bytes_of(latest->arguments.arithmetic) != 2) return false;
  for (const std::size_t i : {0, 1}) {
    const std::optional<View> product = call.view(call.args[i]), residual = call.view(call.args[1 - i]);
    if (!product || !residual || product->storage != latest->result().storage) continue;
    const Value value = *call.args[i].get<Value>();
    const OpGroup* const group = value.producer() ? group_of(value.producer().op()) : nullptr;
    const auto lies_alike = [&](const View& view) {
      return view.dtype == product->dtype && view.sizes == product->sizes && view.strides == product->strides;
    };
    if (!group || *group != OpGroup::product || value.use_count() != 1 || value.aliasing() != Aliasing::fresh ||
        !lies_alike(*residual) || !lies_alike(call.result()))
      return false;
    const auto in_place_of_result = [&](const View& view) {
      return View{view.storage, view.dtype, latest->result().sizes, latest->result().strides, view.offset};
    };
    Loop sum = *latest;
    sum.views[0] = in_place_of_result(call.result());
    sum.views[3] = in_place_of_result(*residual);
    sum.arguments.beta = 1;
    sum.arguments.activation = kind_of(call.activation);
    return is_aligned_along(*sum.views[3], sum.rank - 2) && builder_.try_to_replace_latest(std::move(sum));
  }
  return false;
}

Step GpuBackend::add_rounds(LoopLowering& lowering, bool overwrites) {
  for (std::vector<Loop>& round : lowering.take_rounds()) {
    can_fault_ |= std::ranges::any_of(round, may_fault);
    // A later round may write over what an earlier one wrote.
    builder_.add(std::move(round), std::exchange(overwrites, true));
  }
  return in_sequence({});
}

Status GpuBackend::finish(std::deque<Steps>& sequences, std::deque<Buffer>& buffers) {
  struct Use {
    Buffer* buffer;
    /// The first chain that touches the temporary.
    const Chain* chain = nullptr;
    bool is_shared = false, is_in_memory = false;
  };
  std::unordered_map<ChainLaunch::Storage, Use> temporaries;
  for (Buffer& buffer : buffers) {
    if (buffer.kind == Buffer::Kind::temporary) temporaries.emplace(&buffer.data, Use{&buffer});
  }
  const auto for_each_temporary = [&](const Loop& loop, auto visit) {
    for (const std::optional<View>& view : loop.views) {
      if (const auto found = view ? temporaries.find(view->storage) : temporaries.end(); found != temporaries.end())
        visit(found->second);
    }
  };
  // The levels take the place of the plan's program points.
  const std::vector<std::vector<const Chain*>> levels = builder_.levels();
  for (std::size_t level = 0; level < levels.size(); ++level) {
    for (const Chain* chain : levels[level]) {
      for (const Loop* loop : chain->loops) {
        for_each_temporary(*loop, [&](Use& use) {
          if (!use.chain) use.chain = chain, use.buffer->live_start = level;
          use.buffer->live_end = level;
          use.is_shared |= use.chain != chain;
        });
      }
    }
  }
  const auto is_private = [&](ChainLaunch::Storage storage) {
    const auto found = temporaries.find(storage);
    return found != temporaries.end() && !found->second.is_shared;
  };
  for (const std::vector<const Chain*>& chains : levels) {
    const LevelPlan plan = plan_level(chains, gpu_);
    const Level& level = levels_.emplace_back(Level{plan.products, plan.others, ChainLaunch(plan, gpu_, is_private)});
    for (const auto* loops : {&level.products, &level.others}) {
      for (const Loop* loop : *loops) for_each_temporary(*loop, [](Use& use) { use.is_in_memory = true; });
    }
    for (const ChainLaunch::Storage storage : level.chains.storages()) {
      if (const auto found = temporaries.find(storage); found != temporaries.end()) found->second.is_in_memory = true;
    }
  }
  for (Buffer& buffer : buffers) {
    if (buffer.kind == Buffer::Kind::temporary && !temporaries.at(&buffer.data).is_in_memory) buffer.size = 0;
  }
  std::vector<std::span<const Loop* const>> launches;
  for (const Level& level : levels_) {
    if (!level.products.empty()) launches.emplace_back(level.products);
  }
  if (launches.size() > 1) favourite_ = favourite_kernel(launches, gpu_);
  sequences[0].clear();
  return {};
}

bool GpuBackend::needs_scratch_address() const {
  return std::ranges::any_of(levels_, [](const Level& level) { return !level.others.empty(); });
}

Status GpuBackend::add_products(Program& program, std::span<const Loop* const> products) const {
  std::map<DType, std::vector<cuda::Gemm>> groups;
  for (const Loop* product : products) add_members(*product, groups[product->result().dtype]);
  const bool has_constant_b = std::ranges::none_of(
      products, [&](const Loop* product) { return product->views[2] && builder_.is_written(*product->views[2]); });
  for (const auto& [dtype, group] : groups) {
    WEFT_TRY(add_gemms(program, group, {dtype, options_.allow_tf32, options_.allow_cublas, options_.autotune},
                       std::nullopt, {has_constant_b, favourite_}));
  }
  return {};
}

Status GpuBackend::add_to(Program& program, std::byte* scratch, Faults* faults) const {
  for (const auto& [products, others, chains] : levels_) {
    const std::size_t earlier = program.launch_count();
    for (const Loop* loop : others) WEFT_TRY(loop->own_launches(program, scratch, faults));
    WEFT_TRY(add_products(program, products));
    // A library's kernel may let the next kernel start before it has itself waited for the earlier levels.
    const bool is_independent = program.launch_count() > earlier && program.ends_with_own_kernel();
    WEFT_TRY(chains.add_to(program, {faults, is_independent}));
  }
  return {};
}

}  // namespace weft::inline v1::detail::gpu
