// Which values follow when a caller moves the module to another device or dtype, with `.to()` or `.double()`.
//
// Parameters and buffers follow to a device, and the floating ones also to a dtype. The caller then gives inputs to
// match. Plain tensor attributes and the results of factories stay as they are, unless an op such as `type_as` or
// `new_ones` takes its dtype from a value that follows.
#pragma once

#include "weft/detail/ir/dtypes.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

enum class DTypeConversion : std::uint8_t {
  stays,
  /// It is promoted from one operand that follows and one that stays, and so follows only to a wider dtype.
  widens,
  follows,
};

struct ModuleConversion {
  bool follows_device = false;
  DTypeConversion dtype = DTypeConversion::stays;
  /// It follows by way of a weight, and so does not count on the caller to convert an input.
  bool has_weight = false;
};

/// In the metadata of a folded constant whose dtype stays, with one of the two values that say what it does follow.
inline constexpr std::string_view follows_key = "weft.follows", nothing_mark = "nothing", device_mark = "device";

inline ModuleConversion conversion_of_input(Value value) {
  const Input& input = *value.input();
  const auto mark = input.metadata.find(follows_key);
  if (mark != input.metadata.end()) return {mark->second == device_mark};
  if (!value.is_tensor() || input.kind == InputKind::attribute) return {};
  return {true, may_have_gradient(value.dtype()) ? DTypeConversion::follows : DTypeConversion::stays,
          input.kind != InputKind::user};
}

class ModuleState {
 public:
  explicit ModuleState(const Graph& graph) : can_change_dtype_(graph.metadata().contains("pt2.fields")) {
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
  }

  ModuleConversion conversion(Value value) const {
    if (value.input()) return conversion_of_input(value);
    const ModuleConversion own = nodes_.get(value.producer());
    return {own.follows_device, is_float(value) ? own.dtype : DTypeConversion::stays, own.has_weight};
  }

  /// False for a graph that was not read from an archive, and so is no module. Also false if some product would get
  /// operands of two dtypes, so that the module cannot run in another one anyway.
  bool can_change_dtype() const { return can_change_dtype_; }

  /// Values in one stack must agree in this.
  DTypeConversion dtype_conversion(Value value) const {
    return can_change_dtype_ ? conversion(value).dtype : DTypeConversion::follows;
  }

  /// For a placed node, or a staged one.
  void add_node(Node node) {
    ModuleConversion& own = nodes_[node] = {};
    // Operands with dimensions have the say in promotion, if there are any.
    std::optional<DTypeConversion> first, promoted[2];
    DTypeConversion least = DTypeConversion::follows, most = DTypeConversion::stays;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      const ModuleConversion given = conversion(operand);
      own.follows_device |= given.follows_device;
      own.has_weight |= given.has_weight;
      if (!is_float(operand)) continue;
      std::optional<DTypeConversion>& joined = promoted[operand.rank() > 0 ? 1 : 0];
      joined = joined.value_or(given.dtype) == given.dtype ? given.dtype : DTypeConversion::widens;
      first = first.value_or(given.dtype);
      least = std::min(least, given.dtype);
      most = std::max(most, given.dtype);
    }
    const OpFamily family = node.op().family;
    const bool needs_one_dtype = family == OpFamily::gemm || family == OpFamily::window;
    if ((needs_one_dtype || family == OpFamily::reduction) && node.is_placed() && least == DTypeConversion::stays &&
        most == DTypeConversion::follows)
      can_change_dtype_ = false;

    if (node.has_role(OpRole::cast_like)) {
      own.dtype = conversion(node.operand(1)).dtype;
    } else if (names_its_dtype(node)) {
      own.dtype = DTypeConversion::stays;
    } else if ((family == OpFamily::pointwise && !node.effects().writes) || is_join(node)) {
      own.dtype = promoted[1].value_or(promoted[0].value_or(DTypeConversion::stays));
    } else {
      own.dtype = needs_one_dtype || node.op().returns_list ? most : first.value_or(DTypeConversion::stays);
    }
  }

 private:
  static bool is_float(Value value) { return value.is_tensor() && may_have_gradient(value.dtype()); }

  /// An export asserts the dtype before each cast, so one with nothing to do keeps the original from being moved.
  static bool names_its_dtype(Node node) {
    const Arg dtype = node.op().family == OpFamily::pointwise ? Arg() : node.arg("dtype");
    return dtype.get<DType>() && (node.op().family != OpFamily::copy || *dtype.get<DType>() != node.operand(0).dtype());
  }

  SideTable<NodeId, ModuleConversion> nodes_;
  bool can_change_dtype_;
};

}  // namespace weft::inline v1::detail
