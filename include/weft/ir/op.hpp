// How to define an op. An `OpDef` holds all that weft knows about an op, and `Context::add_op` registers it:
//
//     const auto infer = [](Call& call) { return call.result(call.self().dtype, call.self().sizes); };
//     WEFT_TRY(context.add_op("npu.softsign(Tensor self)", {.infer = infer, .family = OpFamily::pointwise}));
//
// A definition has three parts:
//
// 1. The schema gives the op's name and parameters. `Param` describes the syntax.
// 2. The inference function states the types and aliasing of a call's results. `Call` in weft/ir/call.hpp describes
//    what the function can read and state.
// 3. The traits, which are the other fields of `OpDef`, tell the analyses and passes what they may do with a call.
//    Every trait has a default. `OpFamily`, `OpRole` and `GradientFlow` are the types of three traits.
//
// An op that only has to pass through weft unchanged needs no definition. See `UnknownEffects` at the end of this file.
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

class Batch;
class Builder;
class Call;

/// One parameter of an op. `Context::add_op` makes the parameters from a schema such as this:
///
///     aten.add_.Tensor(Tensor! self, Operand other, Scalar alpha=1)
///
/// Each parameter has a type, which `Kind` lists, then any of the following marks in this order, and then a name:
///
/// - `!` means that the op writes the operand.
/// - `?` allows none, as the argument or as an item of a list. This mark may also follow the brackets.
/// - `[]` makes the parameter a list. A list with a length, such as `[2]`, also accepts a single item, which is
///   repeated to that length.
///
/// A default may follow the name, after `=`. The default is `None`, `True`, `False`, `contiguous`, a number, a list of
/// numbers in brackets, or a string in single quotes.
struct Param {
  /// The type of a parameter. Each description begins with the type's name in a schema. A computed number is a scalar
  /// value of the graph, as opposed to a literal.
  enum class Kind {
    tensor,    ///< `Tensor`: a tensor.
    like,      ///< `Like`: a tensor of which the op reads only the metadata.
    operand,   ///< `Operand`: a tensor, or a literal or computed number.
    scalar,    ///< `Scalar`: a literal or computed number.
    integer,   ///< `int`: a literal or computed integer.
    real,      ///< `float`: a literal number, which is converted to a double.
    boolean,   ///< `bool`: a literal boolean.
    string,    ///< `str`: a string.
    dtype,     ///< `DType`: a dtype.
    device,    ///< `Device`: a device.
    format,    ///< `MemoryFormat`: a memory format.
    layout,    ///< `Layout`: PyTorch's `torch.layout`. The argument must be none, which means strided.
    subgraph,  ///< `Graph`: a subgraph.
    any,       ///< `Any`: any argument.
  };

  /// The parameter's name. The name is empty for a positional argument of an unknown op.
  std::string name{};
  /// The type of the argument or, for a list, of each item.
  Kind kind = Kind::any;
  /// Whether the argument, or an item of a list, may be none (`?`).
  bool optional = false;
  /// Whether every call writes the tensors that are passed for the parameter (`!`).
  bool written = false;
  /// Whether the argument is a list (`[]`).
  bool list = false;
  /// The length to which a single item is repeated (the 2 of `[2]`), or 0 if a single item is not repeated.
  std::size_t broadcast_length = 0;
  /// The default argument, or `std::nullopt` if the caller must give an argument.
  std::optional<Arg> fallback{};
};

/// The broad class of an op, for passes and cost models that treat all ops of a class alike.
///
/// A call of a `pointwise`, `gemm`, `reduction` or `window` op fails as unsupported if an operand has a dtype that weft
/// cannot compute with.
enum class OpFamily {
  other,      ///< The op fits no other family.
  pointwise,  ///< The op computes each element from the corresponding elements of its operands, as `add` does.
  view,       ///< The op returns views of its first operand where it can, as `transpose` and `reshape` do.
  copy,       ///< The op only copies or converts elements, as `clone`, `to` and `cat` do.
  gemm,       ///< The op is a matrix product, such as `linear` or `bmm`.
  reduction,  ///< The op combines the elements along some dimensions, as `sum` and `layer_norm` do.
  window,     ///< The op slides a window over its operand, as convolutions and pooling do.
  factory,    ///< The op fills a tensor without reading another tensor's elements, as `zeros` and `arange` do.
  scalar,     ///< The op computes or checks sizes and other scalars, as `sym_size` does.
  region,     ///< The op runs subgraphs, as `cond` does.
};

/// Tells the analyses and the passes which well-known operation an op performs, so that they need not compare names.
///
/// An op with a role must compute what the ATen op named in the role's description computes. The op must take the
/// tensor that it works on as its first parameter, and must have the parameters named in the description.
/// `Context::add_op` checks that those parameters exist.
enum class OpRole : std::uint8_t {
  none,             ///< The op has no role.
  alias,            ///< `alias`: a new tensor object on the same elements.
  clone,            ///< `clone`: a copy that keeps the dtype and the device.
  copy,             ///< `copy` or `copy_`: the elements of `src` replace all elements of the first operand.
  cast,             ///< `to`: a conversion to the dtype or the device that the arguments name.
  cast_like,        ///< `type_as`: a conversion to the dtype and the device of `other`.
  bit_cast,         ///< `view.dtype`: the same bits, read as `dtype`.
  expand,           ///< `expand`: a broadcast to `size`.
  transpose,        ///< `transpose`: swaps `dim0` and `dim1`, or the last two dimensions if the op lacks both.
  permute,          ///< `permute`: orders the dimensions as `dims` says, or reverses them if the op lacks `dims`.
  diagonal,         ///< `diagonal`: a view of a diagonal.
  select,           ///< `select`: the slice at `index` along `dim`, without that dimension.
  slice,            ///< `slice` or `narrow`: a range from `start` along `dim`, with an optional `step` parameter.
  split,            ///< `split` or `chunk`: consecutive ranges that cover `dim`, one for each result.
  unbind,           ///< `unbind`: one `select` along `dim` for each result.
  cat,              ///< `cat`: joins `tensors` along the existing dimension `dim`.
  stack,            ///< `stack`: joins `tensors` along the new dimension `dim`.
  size_query,       ///< `sym_size`: the size of the dimension `dim`, which is the second parameter.
  metadata_check,   ///< `_assert_tensor_metadata`: an assertion that inference has proved.
  batched_product,  ///< `bmm` or `baddbmm`: one matrix product for each index of the first dimension.
  /// `conv2d` or `convolution`, with `weight` and `bias` as the second and third parameters, and `groups`. A call is
  /// transposed only if the op has the parameter `transposed`, and that is true.
  convolution,
  /// `conv_transpose2d`, with `weight` and `bias` as the second and third parameters, and `groups`.
  transposed_convolution,
  /// `batch_norm`, with `weight`, `bias` and `eps`. A call uses the parameters `running_mean` and `running_var`, unless
  /// the op lacks them, or has the parameter `training` and that is true.
  batch_norm,
  layer_norm,  ///< `layer_norm`, with `input`, `normalized_shape`, `weight`, `bias` and `eps`, in that order.
  grouped,     ///< One of weft's grouped ops. A host's op cannot have this role.
  foreach,     ///< One of ATen's `_foreach_` ops. A host's op cannot have this role.
  quantize,    ///< `quantize_per_tensor` or a like op: rounds floats to the integers that stand for them.
  dequantize,  ///< `dequantize_per_tensor` or a like op: the floats that quantised integers stand for.
};

/// What the backward pass of an op hands to one operand, given the gradient of the result.
///
/// PyTorch may keep the tensor that an input is handed, without a copy, as that input's `.grad`. weft therefore follows
/// these flows, and refuses a rewrite after which two inputs would have their gradients in the same memory.
enum class GradientFlow : std::uint8_t {
  fresh,     ///< A new tensor.
  same,      ///< The result's gradient itself, provided that the operand was not broadcast or converted.
  view,      ///< A view of the result's gradient.
  piece,     ///< A piece of the result's gradient that no other operand gets.
  expanded,  ///< The result's gradient, broadcast to the operand's shape.
};

/// How independent calls of an op are computed as one call. weft/ir/batch.hpp shows how to write a rule.
struct BatchRule {
  /// Builds the larger call, and states its results.
  std::function<void(Batch&)> build{};
  /// Says whether a call may be a member of a group. If this function is null, every call may.
  std::function<bool(Node)> accepts{};
  /// The name of a tensor parameter, such as a table, whose first size may differ among the members. May be empty.
  std::string ragged{};
};

/// The definition of an op: its parameters, its inference, and the traits that analyses and passes ask about.
///
/// Only `infer` is mandatory. The other fields fall into two groups:
///
/// - Some traits keep rewrites correct, and must be set if they apply: `layout_use`, `ordered`, `differentiable`,
///   `barrier`, `is_discontinuous`, `lazy_results`, `gradient_flow`, `finite_derivative` and `may_return_operand`.
/// - The remaining traits let weft do more with the op, such as rewrite it, price it or save it. weft trusts them, so
///   each must be true of the op.
///
/// Designated initialisers must name the fields in the order in which they are declared here.
struct OpDef {
  // The signature, which `Context::add_op` fills in from the schema

  /// The op's namespace, name and overload, without `.default`: "aten.linear" or "aten.add.Tensor".
  std::string name{};
  /// The op's parameters, in order.
  std::vector<Param> params{};

  // Inference

  /// States a call's results, their aliasing, and any effects that depend on the arguments. The function returns an
  /// `invalid` error for a call that is wrong, and an `unsupported` error for a call that it cannot judge. Null only
  /// for an unknown op.
  std::function<Status(Call&)> infer{};

  // Traits to consider for every op

  /// The broad class of the op.
  OpFamily family = OpFamily::other;
  /// How much a call depends on the layouts of its operands, unless inference overrides this with
  /// `Call::set_layout_use`.
  LayoutUse layout_use = LayoutUse::inferred;
  /// Whether every call must keep its order among other ordered calls, as the calls of a random op must. If that
  /// depends on the arguments, use `Call::set_ordered` instead.
  bool ordered = false;
  /// Whether the op returns its results as one list, as `split` does, rather than as a tuple or a single value.
  bool returns_list = false;
  /// Whether gradients flow from the results to the operands.
  bool differentiable = true;
  /// For a region: whether passes may rewrite the op's subgraphs. Set this only if the nodes in the subgraphs mean what
  /// they would mean outside, which is not so under autocast, for example.
  bool rewritable_subgraphs = false;

  // Related ops. Each twin is the name of an op, or is empty. A twin may be registered later than the op that names
  // it, so a missing twin is reported by `verify` and not by `Context::add_op`.

  /// For a functional op: the op that computes the same in place, as "aten.relu_" does for "aten.relu". The twin takes
  /// the same arguments, and leaves this op's results, in order, in the operands that the twin writes.
  std::string in_place_twin{};
  /// For an in-place op: the functional op that takes the same arguments, and returns as new tensors what this op
  /// writes. This is the reverse of `in_place_twin`.
  std::string functional_twin{};
  /// For a view: the scatter op that returns a copy of the base in which the view's elements are replaced, as
  /// "aten.select_scatter" does for "aten.select.int".
  std::string scatter_twin{};
  /// For a scatter op: the view that selects the elements to replace. This is the reverse of `scatter_twin`.
  std::string view_twin{};

  /// For an op that PyTorch lacks: the op's decomposition into ATen ops. Setting this field makes the op a fused op,
  /// which is lowered when it is written to a `.pt2` file. The function is also the default for `decompose`.
  std::function<Values(Builder&, Node)> lower{};

  // Traits that only some ops need

  /// Whether the result has the first operand's elements in the same row-major order, whatever the result's shape.
  bool reshapes = false;

  /// For an op that clones some operands, writes the clones and returns them: the name of the list parameter whose
  /// items say which operands are cloned.
  ///
  /// The `reinplace` pass removes items from the list, and relies on inference to say what an item means. When an item
  /// is absent, inference must state that the call writes the operand itself, and that the result which was the clone
  /// is a view of that operand.
  std::string clone_list{};

  /// Whether a call divides the graph: no node moves across the call, and no rewrite spans it. An op that changes
  /// global state, such as the grad mode, is a barrier. A barrier is also `ordered`, whatever that field was set to.
  bool barrier = false;

  /// Says whether a call's result jumps when a floating operand crosses some value, as the result of `floor` does. A
  /// rounding error in the operand can then change the result by any amount, so weft must not change how the operand is
  /// rounded.
  ///
  /// A call that makes integers or booleans from floats counts as discontinuous even if this function is null.
  std::function<bool(Node)> is_discontinuous{};

  /// Whether a result may have PyTorch's conjugate or negative bit, or be a zero tensor. A copy of the result would
  /// lose those properties.
  bool lazy_results = false;

  /// Says whether a call on floats has only one possible result, on every device and in every PyTorch version. That is
  /// so if the call only moves or selects elements, or rounds once. If this function is null, only the ops of the
  /// `view` and `copy` families count as exact on floats.
  std::function<bool(Node)> is_exact{};

  /// Which well-known operation the op performs, if any.
  OpRole role = OpRole::none;

  /// For a discontinuous op: says whether the users of a call's result cancel the jump. For example, the jump of
  /// `x > 0` is cancelled where the comparison chooses between two branches that meet at 0. If this function is null,
  /// the jump is never cancelled.
  std::function<bool(Node)> is_jump_cancelled{};

  /// Says what the backward pass of a call hands to the operand with the given index. If this function is null, the
  /// answer follows from `role` and `reshapes`, and is `GradientFlow::fresh` where those two do not apply.
  std::function<GradientFlow(Node, std::size_t)> gradient_flow{};

  /// If set, the answer that `has_finite_derivative` gives in place of its default.
  std::optional<bool> finite_derivative{};

  /// For a view: whether a call that changes no size returns its operand itself, and not a new tensor object.
  bool may_return_operand = false;

  /// For a pointwise op: whether each element takes only a few instructions, as it does for `add` but not for `tanh`.
  bool is_cheap = false;
  /// How to batch calls of the op. An op that has no rule of its own gets the rule of its role or, if it is pointwise,
  /// the rule of that family. See `batch_rule`.
  BatchRule batch{};

  /// Builds the equivalent of a node from simpler ops, and returns one value for each of the node's results. A target
  /// that cannot run the node gets those ops instead, and so does an executor that has no kernel for the op.
  ///
  /// The function returns no values for a call that it cannot decompose, and may return null for a by-product that it
  /// does not compute. The new nodes must have the node's values, gradients and writes, and a result that is a view
  /// must stay a view of the same operand. weft takes care of strides. The simpler ops may be decomposed in turn, and
  /// two ops may be each other's decompositions. The node may be unplaced.
  std::function<Values(Builder&, Node)> decompose{};

  /// Says whether a call gives the same result when its first two arguments, both tensors, change places. See
  /// `pattern::either_order`.
  std::function<bool(Node)> is_commutative{};

  // Queries

  /// Whether the op has inference. False for an op that was made by `Graph::create_unknown`.
  bool is_known() const { return static_cast<bool>(infer); }
  /// Whether PyTorch lacks the op. Such an op stands for the ATen calls that `lower` builds.
  bool is_fused() const { return static_cast<bool>(lower); }
  /// Whether the derivative is finite wherever the operands are finite, so that a zero gradient stays zero. Unless
  /// `finite_derivative` is set, this is assumed of every known op that is neither pointwise nor a region.
  bool has_finite_derivative() const;
  /// Returns the name without its namespace and overload: "add" for "aten.add.Tensor".
  std::string short_name() const;
  /// Returns the index of a parameter in `params`, or `std::nullopt` if the op has no parameter of that name.
  std::optional<std::size_t> param_index(std::string_view param_name) const;
};

/// What a host declares about a call of an unknown op, which is an op that is not defined in the context. See
/// `Graph::create_unknown`. The defaults are the worst case.
struct UnknownEffects {
  /// Whether the call may write any of its operands.
  bool writes = true;
  /// Whether the results may share storage with the operands and with each other.
  bool aliases = true;
  /// Whether the call must keep its order among other ordered calls. See `Effects::ordered`.
  bool ordered = true;
  /// If `writes` is false: the names of the only arguments whose elements the call writes. Those arguments must be
  /// passed by name, and the call must not change their sizes or strides.
  std::vector<std::string> written{};

  /// Compares all fields.
  bool operator==(const UnknownEffects&) const = default;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/op_impl.hpp"
#endif
