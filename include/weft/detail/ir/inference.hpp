// Runs an op's inference, and compares the inferred types with the types that a node or a file already has.
#pragma once

#include "weft/detail/support/text.hpp"
#include "weft/ir/call.hpp"

namespace weft::inline v1::detail {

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

/// Runs inference again for a node of a known op, with other arguments or other operand types.
inline Result<Inferred> infer_again(Node node, std::vector<Arg>& args, TypeOf type_of) {
  return infer_call(node.op(), args, type_of, {node.result_count(), node.result().dtype()});
}

/// Runs inference again for a node of a known op, with the node's current arguments and operand types.
inline Result<Inferred> infer_again(Node node) {
  std::vector<Arg> args = node.args();
  return infer_again(node, args, [](Value value) -> const Type& { return value.type(); });
}

/// Makes the dimension in `arg`, the argument for the parameter `name`, non-negative, and returns it.
inline Result<std::int64_t> normalise_dim(Arg& arg, std::string_view name, std::int64_t rank) {
  if (!arg.get<std::int64_t>()) return unsupported("{} is not a literal", quote(name));
  const std::int64_t given = *arg.get<std::int64_t>(), count = std::max<std::int64_t>(rank, 1);
  if (given < -count || given >= count) return invalid("dimension {} is out of range for rank {}", given, rank);
  arg = given < 0 ? given + count : given;
  return *arg.get<std::int64_t>();
}

/// Whether two shapes are certain to differ.
inline bool sizes_conflict(const Sizes& a, const Sizes& b) {
  return !std::ranges::equal(a, b, [](Size x, Size y) { return possibly(equal(x, y)); });
}

/// Whether `a` and `b` cannot both be the type of one value. Layouts and devices are ignored.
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

/// Checks the result types that a file declares against the inferred types, and takes from the declared types whatever
/// inference left open. If only the strides disagree, weft cannot predict the result's strides after a change to an
/// operand, so the node's operands must keep their layouts.
inline Status adopt_declared(Inferred& inferred, const std::vector<Type>& declared) {
  if (declared.size() != inferred.results.size()) {
    return invalid("{} results are declared, but the call has {}", declared.size(), inferred.results.size());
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
      // Prefer the inferred offset, because an archive that has been saved a second time has lost its offsets.
      if (merged.layout && type.tensor()->layout) merged.layout->offset = type.tensor()->layout->offset;
      type = merged;
    }
  }
  return {};
}

}  // namespace weft::inline v1::detail
