// Inference: an op reads a `Call`'s arguments and states its results.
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

/// Gives the type of each operand. Asking with other types than the graph's tells what a change would lead to.
using TypeOf = FunctionRef<const Type&(Value)>;

/// What inference found.
struct Inferred {
  struct Item {
    Type type;
    Aliasing aliasing = Aliasing::fresh;
    Value base{};
    /// Devices and PyTorch versions differ in its dtype, and in its shape if it is empty here, so a file knows better.
    bool varies = false;
  };

  std::vector<Item> results;
  /// The parameters that this call writes, although the op does not always.
  std::vector<std::size_t> written;
  bool ordered = false;
  LayoutUse layout_use = LayoutUse::inferred;
};

/// Arguments are named as in the op's schema, and already have the kinds that it declares. Asking for a tensor, a
/// dimension or a parameter that the call does not have makes inference fail.
class Call {
 public:
  Call(const OpDef& op, std::vector<Arg>& args, TypeOf type_of, detail::Recorded recorded = {});

  const OpDef& op() const { return op_; }
  const std::vector<Arg>& args() const { return args_; }

  /// None if the op has no such parameter, so that overloads can share their inference.
  const Arg& arg(std::string_view name) const;
  bool has(std::string_view name) const { return !arg(name).is_none(); }
  bool flag(std::string_view name) const { return arg(name).value_or(false); }

  const Type& type(Value value) const { return type_of_(value); }
  /// Null unless `arg` is a tensor.
  const TensorMeta* meta(const Arg& arg) const { return arg.get<Value>() ? type(*arg.get<Value>()).tensor() : nullptr; }
  const TensorMeta& tensor(std::string_view name) const;
  /// The first tensor operand, whatever its name.
  const TensorMeta& self() const;
  const std::vector<const TensorMeta*>& tensors() const { return tensors_; }

  /// An integer or boolean, literal or computed; unknown for anything else.
  Size size(const Arg& arg) const;

  Result<Size> size(std::string_view name, Size if_none) const;

  Result<Sizes> sizes(std::string_view name) const;

  /// A dimension of a tensor of `rank`, counted from the front, which is how the node will hold it.
  /// As in ATen, a tensor of rank 0 has the dimension 0.
  Result<std::int64_t> dim(std::string_view name, std::int64_t rank);

  /// The same for a list of distinct dimensions.
  Result<std::vector<std::int64_t>> dims(std::string_view name, std::int64_t rank);

  /// Respells an argument, where the op has two ways to say one thing.
  Arg& edit(std::string_view name);

  /// For a floating result that no argument gives a dtype: f32, unless the graph was traced under another default.
  DType default_dtype() const { return is_floating(recorded_.first_dtype) ? recorded_.first_dtype : DType::f32; }
  /// How many results the graph was traced with, if it says. A guard then keeps the number from changing with the
  /// sizes.
  std::optional<std::size_t> traced_result_count() const { return recorded_.result_count; }

  /// Where results live: with the operands, of which CPU scalars do not count.
  Device device() const;

  /// States a new tensor. Its layout becomes unspecified if any operand's is.
  Status result(TensorMeta meta);
  /// States a new contiguous tensor.
  Status result(DType dtype, Sizes sizes) { return result(contiguous_tensor(dtype, std::move(sizes), device())); }

  /// States a result just as it is given: a scalar, or a tensor whose layout the caller asked for.
  Status exact_result(Type type, Aliasing aliasing = Aliasing::fresh, Value base = {});

  /// States a by-product, such as a saved mean, whose type differs among devices or PyTorch versions.
  Status varying_result(DType dtype, Sizes sizes);

  /// States a result that shares the storage of the first argument.
  Status view(TensorMeta meta, Aliasing aliasing = Aliasing::view);

  void set_written(std::string_view name);
  void set_ordered() { inferred_.ordered = true; }
  void set_layout_use(LayoutUse use) { inferred_.layout_use = use; }

  /// The first thing that was asked for and is not there.
  Status status() const;
  Inferred finish() && { return std::move(inferred_); }

 private:
  void fail(Error error) const;
  std::optional<std::size_t> index_of(std::string_view name) const;
  bool all_have_layouts();
  static Result<std::int64_t> wrap(Arg& arg, std::string_view name, std::int64_t rank);

  const OpDef& op_;
  std::vector<Arg>& args_;
  TypeOf type_of_;
  detail::Recorded recorded_;
  mutable std::optional<Error> mistake_;
  Arg ignored_;
  std::vector<const TensorMeta*> tensors_;
  std::optional<bool> all_have_layouts_;
  Inferred inferred_;
};

/// Runs a known op's inference on normalised arguments.
Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args, TypeOf type_of);

/// The same with the types that the operands have.
Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/call_impl.hpp"
#endif
