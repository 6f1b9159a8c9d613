#include "random_graph.hpp"

#include <set>

#include "steps.hpp"

namespace weft::fuzz {
namespace {

/// The steps, each with its relative frequency.
constexpr std::pair<Step, int> steps[] = {{product, 24},        {unary, 18},      {binary, 18},    {view, 14},
                                          {layer_norm, 6},      {copy, 7},        {write, 7},      {update, 7},
                                          {region, 1},          {convolution, 7}, {batch_norm, 2}, {opaque, 1},
                                          {batched_product, 3}, {quantize, 2}};

class Generator {
 public:
  Generator(Graph& graph, std::uint64_t seed) : p_(graph, Dice(seed)), dice_(p_.dice) {
    if (dice_.percent(35)) {
      symbols_ = {graph.symbols()->declare({"rows", {2, 64}, 4}), graph.symbols()->declare({"steps", {2, 64}, 3})};
    }
    dtype_ = dice_.pick(
        {DType::f32, DType::f32, DType::f32, DType::f32, DType::f64, DType::f64, DType::f64, DType::f16, DType::bf16});
  }

  void run() {
    for (std::int64_t blocks = 1 + dice_.below(4); blocks > 0; --blocks) {
      if (dice_.percent(75)) add_siblings();
      if (dice_.percent(20)) add_motif();
      for (std::int64_t loose = dice_.below(4); loose > 0; --loose) add_loose_step();
    }
    if (dice_.percent(4)) add_decoder_layer();
    if (dice_.percent(6)) add_expert_layer();
    add_outputs();
  }

 private:
  Sizes shape() {
    Sizes sizes(dice_.pick({0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4}));
    for (Size& size : sizes) size = dice_.percent(2) ? 0 : dice_.pick({1, 2, 3, 4, 4, 4, 4, 6});
    if (!sizes.empty() && !symbols_.empty())
      sizes[dice_.percent(80) ? 0 : dice_.below(sizes.size())] = dice_.pick(symbols_);
    return sizes;
  }

  static bool is_usable(Value value) {
    return value && pass_helpers::estimated(value.meta().numel()) <= 2048 && value.rank() < 6;
  }

  Value some_tensor() {
    const Value earlier = p_.tensors.empty()
                              ? Value()
                              : p_.tensors[p_.tensors.size() - 1 - dice_.below(1 + dice_.below(p_.tensors.size()))];
    if (is_usable(earlier) && dice_.percent(70)) return earlier;
    const DType dtype =
        dice_.percent(90) ? dtype_ : dice_.pick({DType::f32, DType::i64, DType::i32, DType::boolean, DType::f16});
    const Sizes sizes = shape();
    return p_.input(dtype, sizes, dice_.percent(80) ? InputKind::user : InputKind::buffer);
  }

  Value step(Dice alike, Value x) {
    int total = 0;
    for (const auto& each : steps) total += each.second;
    const auto* chosen = steps;
    for (std::int64_t roll = alike.below(total); roll >= chosen->second; ++chosen) roll -= chosen->second;
    const Value y = chosen->first(p_, alike, x);
    return is_usable(y) ? y : x;
  }

  void add_loose_step() {
    const Value x = some_tensor(), y = step(dice_.fork(), x);
    if (x.input() && y != x && y.type() == x.type() && dice_.percent(50)) write_backs_.emplace_back(x, y);
  }

  /// Returns operands for a group of siblings: one tensor several times, tensors of one type, or the pieces of one
  /// tensor.
  Values sibling_operands() {
    const Value x = some_tensor();
    const std::int64_t count = 2 + dice_.below(5), dim = dice_.below(x.rank());
    Values parts;
    switch (dice_.below(x.size(dim).is_constant() && x.rank() > 0 ? 7 : 3)) {
      case 0: return Values(count, x);
      case 1:
      case 2:
        for (std::int64_t i = 0; i < count; ++i) parts.push_back(p_.data(x.dtype(), x.sizes()));
        return parts;
      case 3: parts = p_.call("aten.unbind.int", {x, dim}); break;
      case 4: parts = p_.call("aten.split.Tensor", {x, dice_.pick({1, 2, 2}), dim}); break;
      case 5: parts = p_.call("aten.chunk", {x, dice_.pick({2, 3}), dim}); break;
      default:
        for (std::int64_t i = 0; i < x.size(dim).constant(); ++i)
          parts.push_back(dim % 2 == 0 ? p_("aten.select.int", {x, dim, i})
                                       : p_("aten.slice.Tensor", {x, dim, i, i + 1}));
    }
    parts.resize(std::clamp<std::size_t>(parts.size(), 1, 8), x);
    return parts;
  }

  void add_siblings() {
    Values members = sibling_operands();
    std::vector<Dice> layers;
    for (std::int64_t depth = dice_.below(5); depth > 0; --depth) layers.push_back(dice_.fork());
    // A model's towers come one after the other, or level by level.
    const bool by_level = dice_.percent(40);
    for (std::size_t i = 0; i < members.size() * layers.size(); ++i) {
      const std::size_t member = by_level ? i % members.size() : i / layers.size();
      const std::size_t layer = by_level ? i / members.size() : i % layers.size();
      members[member] = step(dice_.percent(94) ? layers[layer] : dice_.fork(), members[member]);
      if (dice_.percent(4)) add_loose_step();
    }
    if (dice_.percent(20)) std::swap(members[0], members[dice_.below(members.size())]);
    if (members.size() > 2 && dice_.percent(15)) members.pop_back();
    join(members, dice_.below(8));
  }

  /// Adds a pattern that chance would seldom produce: parallel layers on one tensor or on its pieces, followed by
  /// arithmetic.
  void add_motif() {
    const Size rows = symbols_.empty() ? 2 : symbols_[0];
    const Step layer = dice_.pick<Step>({product, product, convolution});
    const Value x =
        p_.data(dtype_, layer == product ? dice_.pick<Sizes>({{rows, 6}, {rows, 2, 6}}) : Sizes{rows, 2, 4, 6});
    Values members =
        dice_.percent(50) ? p_.call("aten.split.Tensor", {x, dice_.pick({2, 3}), -1}) : Values(2 + dice_.below(3), x);
    const Dice seed = dice_.fork();
    const std::int64_t length = dice_.pick({0, 0, 1, 2, 3});
    for (Value& member : members) {
      Dice alike = seed;
      for (std::int64_t i = 0; i <= length; ++i) {
        if (const Value y = (i == 0 ? layer : binary)(p_, alike, member); is_usable(y)) member = y;
      }
    }
    join(members, dice_.pick({0, 3, 5, 5, 7}));
  }

  /// Adds an RMS norm that is spelled out, and a linear whose computed weight is large enough for its layout to matter.
  void add_decoder_layer() {
    constexpr std::int64_t width = 128;
    // Only a graph from an archive has its weights transposed.
    p_.graph().metadata()["pt2.fields"] = "{}";
    const Value x = p_.data(dtype_, {symbols_.empty() ? Size(2) : symbols_[0], width});
    const Value mean = p_("aten.mean.dim", {p_("aten.pow.Tensor_Scalar", {x, 2}), Arg::List{-1}, true});
    Value y = p_("aten.mul.Tensor", {x, p_("aten.rsqrt", {p_("aten.add.Tensor", {mean, 1e-5})})});
    if (dice_.percent(70)) y = p_("aten.mul.Tensor", {p_.weight(dtype_, {width}), y});
    p_("aten.linear", {y, p_("aten.neg", {p_.weight(dtype_, {width, width})})});
  }

  /// Adds a mixture of experts, which either sorts its rows by expert or gathers a matrix for each row.
  void add_expert_layer() {
    // PyTorch's grouped product needs rows of a multiple of 16 bytes, and has no f64.
    constexpr std::int64_t tokens = 3, width = 8, experts = 4;
    const DType dtype = dtype_ == DType::f64 ? DType::f32 : dtype_;
    const std::int64_t choices = 1 + dice_.below(3);
    const Value x = p_.data(dtype, {tokens, width});
    const Values chosen = p_.call("aten.topk", {p_.data(DType::f32, {tokens, experts}), choices});
    const Value ids = p_("aten.reshape", {chosen[1], Arg::List{-1}});
    const auto take = [&](Value table, Value indices) { return p_("aten.index.Tensor", {table, Arg::List{indices}}); };
    Value rows = p_("aten.repeat_interleave.self_int", {x, choices, 0}), order, ends;
    if (dice_.percent(50)) {
      order = p_.call("aten.sort", {ids})[1];
      rows = take(rows, order);
      const Value counts = p_("aten.histc", {p_("aten.to.dtype", {ids, DType::f32}), experts, 0, experts - 1});
      ends = p_("aten.cumsum", {counts, 0, DType::i32});
    }
    const auto multiply = [&](Value left, std::int64_t outputs) {
      const Value matrices = p_("aten.contiguous", {p_.weight(dtype, {experts, outputs, width})});
      if (order) return p_("aten._grouped_mm", {left, p_("aten.transpose.int", {matrices, 1, 2}), ends});
      return p_("aten.squeeze.dim", {p_("aten.bmm", {take(matrices, ids), p_("aten.unsqueeze", {left, 2})}), 2});
    };
    const Values halves = p_.call("aten.chunk", {multiply(rows, 2 * width), 2, 1});
    const Value gate = p_(dice_.pick({"aten.silu", "aten.gelu", "aten.relu", "aten.abs"}), {halves[0]});
    rows = multiply(p_("aten.mul.Tensor", {gate, halves[1]}), width);
    if (order) rows = take(rows, p_("aten.argsort", {order}));
    rows = p_("aten.reshape", {rows, Arg::List{tokens, choices, width}});
    const Value terms = p_("aten.mul.Tensor", {rows, p_("aten.unsqueeze", {chosen[0], 2})});
    p_("aten.to.dtype", {p_("aten.sum.dim_IntList", {terms, Arg::List{1}}), dtype});
  }

  /// Joins the members by a cat if `how` is 0 to 2, a stack if it is 3 or 4, and a sum if it is 5. Otherwise does
  /// nothing.
  void join(const Values& members, std::int64_t how) {
    const std::int64_t dim = dice_.below(members[0].rank());
    Value joined;
    if (how < 3) joined = p_("aten.cat", {members, dim});
    if (how == 3 || how == 4) joined = p_("aten.stack", {members, dice_.below(members[0].rank() + 1)});
    for (std::size_t i = 0; how == 5 && i < members.size(); ++i)
      joined = joined ? p_("aten.add.Tensor", {joined, members[i]}) : members[i];
    if (!is_usable(joined) || dice_.percent(40)) return;
    dice_.percent(50) ? step(dice_.fork(), joined) : unary(p_, dice_, joined);
  }

  void add_outputs() {
    Graph& graph = p_.graph();
    Builder b(graph);
    std::set<ValueId> written;
    for (const auto& [target, value] : write_backs_) {
      // An exported program with write-backs is functional, so a graph with in-place ops gets no write-backs.
      if (graph.has_writers() || !is_writable(target) || !written.insert(target).second) continue;
      static_cast<void>(graph.add_output({value, OutputKind::mutation, target}));
    }
    for (const Value tensor : p_.tensors) {
      if (dice_.percent(tensor.input() ? 1 : tensor.use_count() == 0 ? 90 : 3)) b.output(tensor);
    }
    if (graph.output_count() == written.size()) b.output(some_tensor());
  }

  Program p_;
  Dice& dice_;
  Sizes symbols_;
  DType dtype_;
  std::vector<std::pair<Value, Value>> write_backs_;
};

}  // namespace

Graph random_graph(const Context& context, std::uint64_t seed) {
  Graph graph(context);
  Generator(graph, seed).run();
  return graph;
}

}  // namespace weft::fuzz
