// Inference: an op reads a `Call`'s arguments and states its results.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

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

namespace detail {

/// What a file or a node says of a call's results. It settles what the arguments alone leave open.
struct Recorded {
  std::optional<std::size_t> result_count{};
  DType first_dtype = DType::f32;

  static Recorded of(const std::vector<Type>& types) {
    return {types.size(), !types.empty() && types[0].tensor() ? types[0].tensor()->dtype : DType::f32};
  }
};

}  // namespace detail

/// Arguments are named as in the op's schema, and already have the kinds that it declares. Asking for a tensor, a
/// dimension or a parameter that the call does not have makes inference fail.
class Call {
 public:
  Call(const OpDef& op, std::vector<Arg>& args, TypeOf type_of, detail::Recorded recorded = {})
      : op_(op), args_(args), type_of_(type_of), recorded_(recorded) {
    inferred_.ordered = op.ordered;
    inferred_.layout_use = op.layout_use;
    for (const Arg& arg : args) {
      arg.for_each_leaf([&](const Arg& leaf) {
        if (const TensorMeta* found = meta(leaf)) tensors_.push_back(found);
      });
    }
  }

  const OpDef& op() const { return op_; }
  const std::vector<Arg>& args() const { return args_; }

  /// None if the op has no such parameter, so that overloads can share their inference.
  const Arg& arg(std::string_view name) const {
    static const Arg none;
    const auto index = op_.param_index(name);
    return index ? args_[*index] : none;
  }
  bool has(std::string_view name) const { return !arg(name).is_none(); }
  bool flag(std::string_view name) const { return arg(name).value_or(false); }

  const Type& type(Value value) const { return type_of_(value); }
  /// Null unless `arg` is a tensor.
  const TensorMeta* meta(const Arg& arg) const { return arg.get<Value>() ? type(*arg.get<Value>()).tensor() : nullptr; }
  const TensorMeta& tensor(std::string_view name) const {
    if (const TensorMeta* found = meta(arg(name))) return *found;
    if (index_of(name)) fail(invalid("inference takes {} for a tensor, which it is not", detail::quote(name)));
    return self();  // The likeliest to have the dimensions that inference goes on to read.
  }
  /// The first tensor operand, whatever its name.
  const TensorMeta& self() const {
    static const TensorMeta none;
    if (tensors_.empty()) fail(invalid("inference asks for a tensor, and the call has none"));
    return tensors_.empty() ? none : *tensors_.front();
  }
  const std::vector<const TensorMeta*>& tensors() const { return tensors_; }

  /// An integer or boolean, literal or computed; unknown for anything else.
  Size size(const Arg& arg) const {
    if (arg.get<std::int64_t>()) return *arg.get<std::int64_t>();
    if (arg.get<bool>()) return *arg.get<bool>() ? 1 : 0;
    return arg.get<Value>() && !meta(arg) ? type(*arg.get<Value>()).scalar()->value : Size::unknown();
  }

  Result<Size> size(std::string_view name, Size if_none) const {
    const Size found = has(name) ? size(arg(name)) : if_none;
    if (found.is_unknown()) return unsupported("the value of {} is not known", detail::quote(name));
    return found;
  }

  Result<Sizes> sizes(std::string_view name) const {
    Sizes found;
    for (const Arg& item : arg(name).items()) found.push_back(size(item));
    if (std::ranges::any_of(found, &Size::is_unknown)) {
      return unsupported("the value of {} is not known", detail::quote(name));
    }
    return found;
  }

  /// A dimension of a tensor of `rank`, counted from the front, which is how the node will hold it.
  /// As in ATen, a tensor of rank 0 has the dimension 0.
  Result<std::int64_t> dim(std::string_view name, std::int64_t rank) { return wrap(edit(name), name, rank); }

  /// The same for a list of distinct dimensions.
  Result<std::vector<std::int64_t>> dims(std::string_view name, std::int64_t rank) {
    std::vector<std::int64_t> found;
    if (!has(name)) return found;
    Status status;
    edit(name).for_each_leaf([&](Arg& item) {
      const Result<std::int64_t> d = wrap(item, name, rank);
      if (!d) status = d.error();
      if (d && std::ranges::find(found, *d) != found.end()) status = invalid("dimension {} is named twice", *d);
      if (status) found.push_back(*d);
    });
    WEFT_TRY(status);
    return found;
  }

  /// Respells an argument, where the op has two ways to say one thing.
  Arg& edit(std::string_view name) {
    const std::optional<std::size_t> index = index_of(name);
    return index ? args_[*index] : ignored_;
  }

  /// For a floating result that no argument gives a dtype: f32, unless the graph was traced under another default.
  DType default_dtype() const { return is_floating(recorded_.first_dtype) ? recorded_.first_dtype : DType::f32; }
  /// How many results the graph was traced with, if it says. A guard then keeps the number from changing with the
  /// sizes.
  std::optional<std::size_t> traced_result_count() const { return recorded_.result_count; }

  /// Where results live: with the operands, of which CPU scalars do not count.
  Device device() const {
    for (const TensorMeta* operand : tensors_) {
      if (operand->rank() > 0 || operand->device != Device{}) return operand->device;
    }
    return {};
  }

  /// States a new tensor. Its layout becomes unspecified if any operand's is.
  Status result(TensorMeta meta) {
    if (!all_have_layouts()) meta.layout.reset();
    return exact_result(std::move(meta));
  }
  /// States a new contiguous tensor.
  Status result(DType dtype, Sizes sizes) { return result(contiguous_tensor(dtype, std::move(sizes), device())); }

  /// States a result just as it is given: a scalar, or a tensor whose layout the caller asked for.
  Status exact_result(Type type, Aliasing aliasing = Aliasing::fresh, Value base = {}) {
    if (type.tensor()) WEFT_TRY(detail::check_meta(*type.tensor()));
    inferred_.results.push_back({std::move(type), aliasing, base});
    return {};
  }

  /// States a by-product, such as a saved mean, whose type differs among devices or PyTorch versions.
  Status varying_result(DType dtype, Sizes sizes) {
    WEFT_TRY(result(dtype, std::move(sizes)));
    inferred_.results.back().varies = true;
    return {};
  }

  /// States a result that shares the storage of the first argument.
  Status view(TensorMeta meta, Aliasing aliasing = Aliasing::view) {
    if (args_.empty() || !args_[0].get<Value>()) return invalid("a view needs a value as the first argument");
    return exact_result(std::move(meta), aliasing, *args_[0].get<Value>());
  }

  void set_written(std::string_view name) {
    if (const std::optional<std::size_t> index = index_of(name)) inferred_.written.push_back(*index);
  }
  void set_ordered() { inferred_.ordered = true; }
  void set_layout_use(LayoutUse use) { inferred_.layout_use = use; }

  /// The first thing that was asked for and is not there.
  Status status() const { return mistake_ ? Status(*mistake_) : Status(); }
  Inferred finish() && { return std::move(inferred_); }

 private:
  void fail(Error error) const {
    if (!mistake_) mistake_ = std::move(error);
  }

  std::optional<std::size_t> index_of(std::string_view name) const {
    const std::optional<std::size_t> index = op_.param_index(name);
    if (index) return index;
    std::vector<std::string_view> names;
    names.reserve(op_.params.size());
    for (const Param& param : op_.params) names.emplace_back(param.name);
    fail(invalid("inference asks for {}, which is no parameter{}", detail::quote(name),
                 detail::suggestion(name, names)));
    return std::nullopt;
  }

  bool all_have_layouts() {
    if (!all_have_layouts_) {
      all_have_layouts_ = std::ranges::all_of(tensors_, [](const TensorMeta* t) { return t->layout.has_value(); });
    }
    return *all_have_layouts_;
  }

  static Result<std::int64_t> wrap(Arg& arg, std::string_view name, std::int64_t rank) {
    if (!arg.get<std::int64_t>()) return unsupported("{} is not a literal", detail::quote(name));
    const std::int64_t given = *arg.get<std::int64_t>(), count = std::max<std::int64_t>(rank, 1);
    if (given < -count || given >= count) return invalid("dimension {} is out of range for rank {}", given, rank);
    arg = given < 0 ? given + count : given;
    return *arg.get<std::int64_t>();
  }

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

namespace detail {

inline Result<Inferred> infer_call(const OpDef& op, std::vector<Arg>& args, TypeOf type_of, Recorded recorded) {
  if (!op.is_known()) return invalid("the op has no inference");
  if (args.size() != op.params.size()) return invalid("there must be one argument for each parameter");
  Call call(op, args, type_of, recorded);
  const bool computes = op.family == OpFamily::pointwise || op.family == OpFamily::gemm ||
                        op.family == OpFamily::reduction || op.family == OpFamily::window;
  for (const TensorMeta* operand : call.tensors()) {
    if (computes && !is_computable(operand->dtype)) {
      return unsupported("weft does not compute with {}", to_string(operand->dtype));
    }
  }
  const Status status = op.infer(call);
  WEFT_TRY(call.status());
  WEFT_TRY(status);
  return std::move(call).finish();
}

}  // namespace detail

/// Runs a known op's inference on normalised arguments.
inline Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args, TypeOf type_of) {
  return detail::infer_call(op, args, type_of, {});
}

/// The same with the types that the operands have.
inline Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args) {
  return infer(op, args, [](Value value) -> const Type& { return value.type(); });
}

namespace detail {

inline bool sizes_conflict(const Sizes& a, const Sizes& b) {
  return !std::ranges::equal(a, b, [](Size x, Size y) { return possibly(equal(x, y)); });
}

/// Whether two statements of one value's type cannot both be true, layouts aside.
inline bool types_conflict(const Type& a, const Type& b) {
  if (a.scalar() && b.scalar()) {
    return a.scalar()->kind != b.scalar()->kind || !possibly(equal(a.scalar()->value, b.scalar()->value));
  }
  if (!a.tensor() || !b.tensor()) return true;
  return a.tensor()->dtype != b.tensor()->dtype || sizes_conflict(a.tensor()->sizes, b.tensor()->sizes);
}

inline bool strides_conflict(const Type& a, const Type& b) {
  const TensorMeta *x = a.tensor(), *y = b.tensor();
  if (!x || !y || !x->layout || !y->layout || is_empty(*x)) return false;
  for (std::size_t d = 0; d < x->sizes.size(); ++d) {
    if (x->sizes[d] != 1 && !possibly(equal(x->layout->strides[d], y->layout->strides[d]))) return true;
  }
  return false;
}

/// Checks what a file declares against what was inferred, and lets it settle what inference left open. Where only
/// strides disagree neither can be trusted under a change, so the node's operands must keep their layouts.
inline Status adopt_declared(Inferred& inferred, const std::vector<Type>& declared) {
  if (declared.size() != inferred.results.size()) {
    return invalid("{} results are declared, but it has {}", declared.size(), inferred.results.size());
  }
  for (std::size_t i = 0; i < declared.size(); ++i) {
    Type& type = inferred.results[i].type;
    if (inferred.results[i].varies && declared[i].tensor()) {
      const TensorMeta& own = *type.tensor();
      if (is_empty(own) || own.numel() == declared[i].tensor()->numel()) type = declared[i];
    }
    if (types_conflict(type, declared[i])) {
      return invalid("result {} is declared as {}, but is {}", i, to_string(declared[i]), to_string(type));
    }
    if (strides_conflict(type, declared[i])) {
      inferred.layout_use = std::max(inferred.layout_use, LayoutUse::opaque);
      if (inferred.results[i].base) inferred.results[i].aliasing = Aliasing::maybe_view;
    }
    if (type.scalar()) {
      ScalarMeta merged = *declared[i].scalar();
      if (merged.value.is_unknown()) merged.value = type.scalar()->value;
      type = merged;
    } else {
      TensorMeta merged = *declared[i].tensor();
      // Saving an archive a second time loses the offsets.
      if (merged.layout && type.tensor()->layout) merged.layout->offset = type.tensor()->layout->offset;
      type = merged;
    }
  }
  return {};
}

}  // namespace detail
}  // namespace weft::inline v1
