// An `OpDef` says all that there is to know of an op. Its parameters are written as a schema:
//
//     aten.add_.Tensor(Tensor! self, Operand other, Scalar alpha=1)
//
// `?` allows none, `!` marks an operand that is written, `[]` is a list, and `[2]` also takes one item for both.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/arg.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

class Builder;
class Call;

struct Param {
  enum class Kind {
    tensor,    ///< `Tensor`
    like,      ///< `Like`: a tensor of which only metadata is read.
    operand,   ///< `Operand`: a tensor or a number.
    scalar,    ///< `Scalar`: a number, literal or computed.
    integer,   ///< `int`, literal or computed.
    real,      ///< `float`
    boolean,   ///< `bool`
    string,    ///< `str`
    dtype,     ///< `DType`
    device,    ///< `Device`
    format,    ///< `MemoryFormat`
    layout,    ///< `Layout`: always none, which means strided.
    subgraph,  ///< `Graph`
    any,       ///< `Any`
  };

  /// Empty for a parameter of an unknown op that is given by position.
  std::string name{};
  Kind kind = Kind::any;
  bool optional = false;
  bool written = false;
  bool list = false;
  /// The length to which a single item is repeated, if not 0.
  std::size_t broadcast_length = 0;
  std::optional<Arg> fallback{};
};

/// The family of an op, for passes and cost models that treat a family alike.
enum class OpFamily { other, pointwise, view, copy, gemm, reduction, window, factory, scalar, region };

/// Tells the analyses and the passes which well-known operation an op performs, so that they need not compare names.
///
/// An op with a role must compute what the ATen op named here computes. It takes the tensor that it works on as its
/// first operand, and it has the parameters named here, which `Context::add_op` checks.
enum class OpRole : std::uint8_t {
  none,             ///< The op has no role.
  alias,            ///< `alias`: a new tensor object on the same elements.
  clone,            ///< `clone`: a copy that keeps the dtype and the device.
  copy,             ///< `copy` or `copy_`: the elements of `src` replace all those of the first operand.
  cast,             ///< `to`: a conversion to the dtype or the device that the arguments name.
  cast_like,        ///< `type_as`: a conversion to the dtype and the device of `other`.
  bit_cast,         ///< `view.dtype`: the same bits, read as `dtype`.
  expand,           ///< `expand`: a broadcast to `size`.
  transpose,        ///< `transpose`: swaps `dim0` and `dim1`, or the last two dimensions if it lacks those parameters.
  permute,          ///< `permute`: orders the dimensions as `dims` says, or reverses them if it lacks that parameter.
  diagonal,         ///< `diagonal`: a view of a diagonal.
  select,           ///< `select`: the slice at `index` along `dim`, without that dimension.
  slice,            ///< `slice` or `narrow`: a range from `start` along `dim`, with a `step` if it has that parameter.
  split,            ///< `split` or `chunk`: consecutive ranges that cover `dim`, one for each result.
  unbind,           ///< `unbind`: one `select` along `dim` for each result.
  cat,              ///< `cat`: joins `tensors` along the existing dimension `dim`.
  stack,            ///< `stack`: joins `tensors` along the new dimension `dim`.
  size_query,       ///< `sym_size`: the size of the dimension `dim`, which is the second parameter.
  metadata_check,   ///< `_assert_tensor_metadata`: an assertion that inference has proved.
  batched_product,  ///< `bmm` or `baddbmm`: one matrix product for each index of the first dimension.
  convolution,      ///< `convolution`, with `weight` and `bias` as the second and third parameters, and `groups`.
  batch_norm,       ///< `batch_norm`, with `weight`, `bias` and `eps`.
  layer_norm,       ///< `layer_norm`, with `input`, `normalized_shape`, `weight`, `bias` and `eps`, in that order.
  grouped,          ///< One of weft's grouped ops. A host's op cannot have this role.
  foreach,          ///< One of ATen's `_foreach_` ops. A host's op cannot have this role.
};

/// What the backward pass of an op hands to one operand, given the gradient of the result.
///
/// PyTorch may keep the tensor that it is handed as an input's `.grad`. Commit uses this to refuse a rewrite after
/// which two inputs would have their gradients in the same memory.
enum class GradientFlow : std::uint8_t {
  fresh,     ///< A new tensor.
  same,      ///< The result's gradient itself, provided that the operand was not broadcast or converted.
  view,      ///< A view of the result's gradient.
  piece,     ///< A piece of the result's gradient that no other operand gets.
  expanded,  ///< The result's gradient, broadcast to the operand's shape.
};

/// The definition of an op: its parameters, its inference, and the traits that analyses and passes ask about.
struct OpDef {
  /// ATen's name and overload, without `.default`: "aten.linear", "aten.add.Tensor".
  std::string name{};
  std::vector<Param> params{};

  /// States the results, their aliasing, and effects that depend on the arguments. Only an unknown op has none.
  std::function<Status(Call&)> infer{};

  OpFamily family = OpFamily::other;
  /// The least that a call has; inference may state more.
  LayoutUse layout_use = LayoutUse::inferred;
  /// See `Effects::ordered`.
  bool ordered = false;
  /// The results are one list rather than a tuple.
  bool returns_list = false;
  /// Gradients flow from the results to the operands.
  bool differentiable = true;
  /// The subgraphs mean what they would mean outside, so passes may rewrite them.
  bool rewritable_subgraphs = false;

  /// The op that takes the same arguments and leaves this one's results, in order, in the operands that it writes, and
  /// the reverse.
  std::string in_place_twin{};
  std::string functional_twin{};
  /// For a view, the op that returns the base with the view's elements replaced, and the reverse.
  std::string scatter_twin{};
  std::string view_twin{};

  /// For an op that PyTorch lacks: builds a node's results from ATen ops.
  std::function<Values(Builder&, Node)> lower{};

  /// The result has the first operand's elements in the same row-major order, in whatever shape.
  bool reshapes = false;
  /// For a call that writes copies of some operands and returns those: the list parameter that says which. Without an
  /// item, inference must state that the call writes the operand itself, and that the same result is a view of it.
  std::string clone_list{};
  /// No node moves across it, and no rewrite spans it.
  bool barrier = false;
  /// Whether a call's result jumps where a floating operand passes some value, as that of `floor` does, so that one
  /// rounding of the operand can change it by any amount. Null means only if it makes integers or flags of floats.
  std::function<bool(Node)> is_discontinuous{};
  /// A result may have the conjugate or negative bit, or be a zero tensor, which a copy of it would not.
  bool lazy_results = false;
  /// Whether a call on floats has one possible result, on every device and in every version: it only moves or selects
  /// elements, or rounds once. Null means no.
  std::function<bool(Node)> is_exact{};
  /// Which well-known operation the op performs, if any.
  OpRole role = OpRole::none;
  /// For a discontinuous op: whether the users of this call's result cancel its jump, as they do where `x > 0` chooses
  /// between two branches that meet at 0. Null means no.
  std::function<bool(Node)> is_jump_cancelled{};
  /// What the backward pass of a call hands to the operand with the given index. Null means what follows from `role`
  /// and `reshapes`, and otherwise a new tensor.
  std::function<GradientFlow(Node, std::size_t)> gradient_flow{};
  /// Overrides the default of `has_finite_derivative`.
  std::optional<bool> finite_derivative{};
  /// For a view: a call that changes no size returns its operand itself, and not a new tensor object.
  bool may_return_operand = false;
  /// For a pointwise op: it takes only a few instructions for each element, as `add` does and `tanh` does not.
  bool is_cheap = false;

  bool is_known() const { return static_cast<bool>(infer); }
  /// Whether PyTorch lacks the op, which stands for the ATen calls that `lower` builds.
  bool is_fused() const { return static_cast<bool>(lower); }
  /// Whether the derivative is finite wherever the operands are, so that a zero gradient stays zero. Unless
  /// `finite_derivative` says otherwise, that is assumed of every known op that is neither pointwise nor a region.
  bool has_finite_derivative() const;
  /// The name without its namespace and overload: "add" for "aten.add.Tensor".
  std::string short_name() const;

  std::optional<std::size_t> param_index(std::string_view param_name) const;
};

/// What is declared of an op that has no `OpDef`. The defaults are the worst case.
struct UnknownEffects {
  bool writes = true;   ///< It may write any operand.
  bool aliases = true;  ///< Its results may share storage with operands and with each other.
  bool ordered = true;  ///< See `Effects::ordered`.
  /// Without `writes`, the arguments whose elements it writes all the same. Their sizes and strides stay.
  std::vector<std::string> written{};

  bool operator==(const UnknownEffects&) const = default;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/op_impl.hpp"
#endif
