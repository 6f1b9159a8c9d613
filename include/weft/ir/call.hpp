// Inference works out the types, aliasing and effects of a call from its arguments. An op's `OpDef::infer` function
// reads the arguments from a `Call`, and states the results through the same `Call`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "weft/detail/ir/recorded.hpp"
#include "weft/ir/layout.hpp"
#include "weft/ir/op.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1 {

/// A callback that gives inference the type of each operand. To learn what a change of types would lead to, pass a
/// callback that returns the changed types.
using TypeOf = FunctionRef<const Type&(Value)>;

/// What inference found out about one call.
struct Inferred {
  /// One result of the call.
  struct Item {
    /// The type of the result.
    Type type;
    /// Whether the result shares storage with an operand.
    Aliasing aliasing = Aliasing::fresh;
    /// The operand of which the result is, or may be, a view. Null if there is no such operand.
    Value base{};
    /// Whether the result's dtype differs among devices and PyTorch versions. If `type` has no elements, the shape may
    /// differ too. A type that a file declares for such a result takes precedence over `type`.
    bool varies = false;
  };

  /// The results, in order.
  std::vector<Item> results;
  /// The indices of the parameters that this call writes, in addition to those that the schema marks as written.
  std::vector<std::size_t> written;
  /// Whether the call must keep its order among other ordered calls. See `Effects::ordered`.
  bool ordered = false;
  /// How much the call depends on the layouts of its operands.
  LayoutUse layout_use = LayoutUse::inferred;
};

/// One call of an op, as the op's inference function sees it.
///
/// Arguments have the names that the op's schema gives them, and already have the kinds that the schema declares.
/// Asking for a tensor or a parameter that the call does not have makes inference fail, except where a member says
/// otherwise. The function need not check for such a mistake, because `status` records it.
///
/// The function states the results in order, with one call of `result`, `exact_result`, `varying_result` or `view` for
/// each. These members fail if no real tensor could have the type, for example because a size is negative.
class Call {
 public:
  /// For weft's own use; a host calls `infer` instead. `op`, `args` and the callable behind `type_of` must outlive the
  /// `Call`.
  Call(const OpDef& op, std::vector<Arg>& args, TypeOf type_of, detail::Recorded recorded = {});

  // Reading the arguments

  /// Returns the op that is called.
  const OpDef& op() const { return op_; }
  /// Returns one argument for each of the op's parameters.
  const std::vector<Arg>& args() const { return args_; }

  /// Returns the argument for the parameter `name`. If the op has no such parameter, returns none and does not fail, so
  /// that overloads can share an inference function.
  const Arg& arg(std::string_view name) const;
  /// Whether the op has the parameter `name`, and the argument is not none.
  bool has(std::string_view name) const { return !arg(name).is_none(); }
  /// Whether the op has the parameter `name`, and the argument is the literal `true`.
  bool flag(std::string_view name) const { return arg(name).value_or(false); }

  /// Returns the type that inference must assume for an operand, which may differ from `Value::type`.
  const Type& type(Value value) const { return type_of_(value); }
  /// Returns the metadata of `arg`, or null if `arg` is not a tensor.
  const TensorMeta* meta(const Arg& arg) const { return arg.get<Value>() ? type(*arg.get<Value>()).tensor() : nullptr; }
  /// Returns the metadata of the argument `name`. If that argument is not a tensor, inference fails and this returns a
  /// placeholder.
  const TensorMeta& tensor(std::string_view name) const;
  /// Returns the metadata of the first tensor operand, whatever its name. If the call has no tensor operand, inference
  /// fails and this returns a placeholder.
  const TensorMeta& self() const;
  /// Returns the metadata of all tensor operands, in order and with lists flattened.
  const std::vector<const TensorMeta*>& tensors() const { return tensors_; }

  /// Returns the value of an integer or boolean argument, whether literal or computed. Returns an unknown size for any
  /// other argument.
  Size size(const Arg& arg) const;

  /// Returns the value of the integer or boolean argument `name`, or `if_none` if that argument is none or the op has
  /// no such parameter. Fails as unsupported if the value is unknown.
  Result<Size> size(std::string_view name, Size if_none) const;

  /// Returns the values of the list of integers `name`, or no values if that argument is none or the op has no such
  /// parameter. Fails as unsupported if any value is unknown.
  Result<Sizes> sizes(std::string_view name) const;

  /// Reads the argument `name` as a dimension of a tensor of rank `rank`, and returns the dimension counted from the
  /// front. The argument is changed to that form too, so that nodes hold no negative dimensions.
  ///
  /// Fails if the argument is not a literal or is out of range. As in ATen, a tensor of rank 0 has the dimension 0.
  Result<std::int64_t> dim(std::string_view name, std::int64_t rank);

  /// Applies `dim` to each item of the list `name`, and also fails if a dimension appears twice. Returns no dimensions
  /// if the argument is none or the op has no such parameter.
  Result<std::vector<std::int64_t>> dims(std::string_view name, std::int64_t rank);

  /// Returns the argument `name` for modification. Where an op has two ways to say one thing, inference uses this to
  /// choose the form that the node will hold.
  Arg& edit(std::string_view name);

  /// Returns the dtype for a floating result whose dtype no argument determines. This is `f32`, unless the graph was
  /// traced under another default dtype.
  DType default_dtype() const { return is_floating(recorded_.first_dtype) ? recorded_.first_dtype : DType::f32; }
  /// Returns the number of results that the call had when the graph was traced, if that was recorded. Inference may
  /// rely on the number, because a guard of the traced graph keeps it from changing with the sizes.
  std::optional<std::size_t> traced_result_count() const { return recorded_.result_count; }

  /// Returns the device for the results: that of the first tensor operand that is not a CPU tensor of rank 0, or the
  /// CPU if there is no such operand.
  Device device() const;

  // Stating the results

  /// States that the next result is a new tensor. The layout in `meta` is dropped if any operand has an unspecified
  /// layout.
  Status result(TensorMeta meta);
  /// States that the next result is a new contiguous tensor on `device()`. The layout is dropped if any operand has an
  /// unspecified layout.
  Status result(DType dtype, Sizes sizes) { return result(contiguous_tensor(dtype, std::move(sizes), device())); }

  /// States the next result exactly as given, and never drops the layout. Use this for a scalar, or for a tensor whose
  /// layout the caller asked for. If the result is or may be a view, `base` must be the operand that it views.
  Status exact_result(Type type, Aliasing aliasing = Aliasing::fresh, Value base = {});

  /// States that the next result is a by-product, such as a saved mean, whose type differs among devices or PyTorch
  /// versions. See `Inferred::Item::varies`.
  Status varying_result(DType dtype, Sizes sizes);

  /// States that the next result shares the storage of the first argument. Fails if that argument is not a value.
  Status view(TensorMeta meta, Aliasing aliasing = Aliasing::view);

  // Stating effects that depend on the arguments

  /// States that this call writes the tensors that are passed for the parameter `name`.
  void set_written(std::string_view name);
  /// States that this call must keep its order among other ordered calls. See `Effects::ordered`.
  void set_ordered() { inferred_.ordered = true; }
  /// Overrides `OpDef::layout_use` for this call.
  void set_layout_use(LayoutUse use) { inferred_.layout_use = use; }

  // Collecting the outcome, which weft does after the inference function returns

  /// Returns an error for the first tensor or parameter that inference asked for and the call does not have.
  Status status() const { return status_; }
  /// Returns all that inference has stated.
  Inferred finish() && { return std::move(inferred_); }

 private:
  void fail(Error error) const;
  std::optional<std::size_t> index_of(std::string_view name) const;

  const OpDef& op_;
  std::vector<Arg>& args_;
  TypeOf type_of_;
  detail::Recorded recorded_;
  mutable Status status_;
  Arg ignored_;
  std::vector<const TensorMeta*> tensors_;
  bool all_have_layouts_ = true;
  Inferred inferred_;
};

/// Runs the inference of `op` without making a node, and takes the operands' types from `type_of`.
///
/// `args` must hold one normalised argument for each parameter, as `Node::args` returns them, and inference may modify
/// them. Fails if the op is unknown or rejects the arguments.
Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args, TypeOf type_of);

/// Runs the inference of `op` as the other overload does, with the types that the operands have in their graph.
Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/call_impl.hpp"
#endif
