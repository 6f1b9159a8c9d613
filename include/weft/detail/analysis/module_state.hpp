// Finds which values change their device or dtype when a caller converts the module with `.to()` or `.double()`. Such a
// value is said to follow the module.
//
// Parameters and buffers follow the module to a new device, and those of a floating dtype also follow it to a new
// dtype. The caller is assumed to convert the user inputs to match. Plain tensor attributes and the results of
// factories stay as they are, unless an op such as `type_as` or `new_ones` takes its dtype from a value that follows.
#pragma once

#include "weft/detail/ir/dtypes.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// What happens to a value's dtype when the module is converted to another dtype.
enum class DTypeConversion : std::uint8_t {
  /// The value keeps its dtype.
  stays,
  /// The value follows only to a wider dtype, because it is promoted from an operand that follows and one that stays.
  widens,
  /// The value gets the module's new dtype.
  follows,
};

/// What happens to a value when the module is converted.
struct ModuleConversion {
  bool follows_device = false;
  DTypeConversion dtype = DTypeConversion::stays;
  /// Whether the value depends on a weight that follows, and so follows even if the caller converts no user input.
  bool has_weight = false;
};

/// The metadata key that marks a folded constant whose dtype stays. The entry is `device_mark` if the constant follows
/// the module's device, and otherwise `nothing_mark`.
inline constexpr std::string_view follows_key = "weft.follows", nothing_mark = "nothing", device_mark = "device";

/// The conversion of `value`, which must be a graph input.
inline ModuleConversion conversion_of_input(Value value) {
  const Input& input = *value.input();
  const auto mark = input.metadata.find(follows_key);
  if (mark != input.metadata.end()) return {mark->second == device_mark};
  if (!value.is_tensor() || input.kind == InputKind::attribute) return {};
  return {true, may_have_gradient(value.dtype()) ? DTypeConversion::follows : DTypeConversion::stays,
          input.kind != InputKind::user};
}

/// Whether the node is a layer of experts. Its result has the dtype of its matrices, whatever that of its weights.
inline bool is_routed(Node node) { return node.op().is_fused() && node.op().param_index("gate_up"); }

/// The `ModuleConversion` of every value of a graph.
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

  /// Whether the module can be converted to another dtype at all. A graph that was not read from an archive cannot,
  /// since it is not a module. Nor can a graph in which the conversion would give a product, a convolution or a
  /// reduction operands of two dtypes.
  bool can_change_dtype() const { return can_change_dtype_; }

  /// The conversion of the value's dtype, or `follows` for every value if the module cannot change its dtype. Values
  /// may be stacked together only if they have the same conversion.
  DTypeConversion dtype_conversion(Value value) const {
    return can_change_dtype_ ? conversion(value).dtype : DTypeConversion::follows;
  }

  /// Computes the conversion of the results of a placed or staged node.
  void add_node(Node node) {
    ModuleConversion& own = nodes_[node] = {};
    // `promoted[1]` combines the operands that have dimensions, and `promoted[0]` those of rank 0. As in PyTorch's type
    // promotion, the operands of rank 0 count only if there are no others.
    std::optional<DTypeConversion> first, promoted[2];
    DTypeConversion least = DTypeConversion::follows, most = DTypeConversion::stays;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      const ModuleConversion given = conversion(operand);
      own.follows_device |= given.follows_device;
      own.has_weight |= given.has_weight;
      if (!is_float(operand) || (is_routed(node) && operand == node.operand("weights"))) continue;
      std::optional<DTypeConversion>& joined = promoted[operand.rank() > 0 ? 1 : 0];
      joined = joined.value_or(given.dtype) == given.dtype ? given.dtype : DTypeConversion::widens;
      first = first.value_or(given.dtype);
      least = std::min(least, given.dtype);
      most = std::max(most, given.dtype);
    }
    const OpFamily family = node.op().family;
    const bool needs_one_dtype = family == OpFamily::gemm || family == OpFamily::window;
    // A layer norm or an RMS norm accepts weights of a wider dtype than its input.
    const bool is_strict_reduction = family == OpFamily::reduction && !node.op().param_index("normalized_shape");
    if ((needs_one_dtype || is_strict_reduction) && node.is_placed() && least == DTypeConversion::stays &&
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

  /// Whether a `dtype` argument fixes the dtype of the node's result. A cast to the dtype that its operand already has
  /// does not count: an export asserts the operand's dtype before each cast, so if that operand followed the module,
  /// the original graph could not be converted either. `remove_unused` keeps the assertion for as long as the cast.
  static bool names_its_dtype(Node node) {
    const Arg dtype = node.op().family == OpFamily::pointwise ? Arg() : node.arg("dtype");
    return dtype.get<DType>() && (node.op().family != OpFamily::copy || *dtype.get<DType>() != node.operand(0).dtype());
  }

  SideTable<NodeId, ModuleConversion> nodes_;
  bool can_change_dtype_;
};

}  // namespace weft::inline v1::detail
