#pragma once

#include "weft/ir/batch.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1 {

WEFT_INLINE Sizes Bundle::sizes() const {
  Sizes all = value.sizes();
  if (axis && *axis < value.rank()) all.erase(all.begin() + *axis);
  return all;
}

WEFT_INLINE Values Batch::operands(std::string_view name) const {
  Values values;
  for (const Node member : members_) values.push_back(member.operand(name));
  return values;
}

WEFT_INLINE Values Batch::operands(std::size_t index) const {
  Values values;
  for (const Node member : members_) values.push_back(member.operand(index));
  return values;
}

WEFT_INLINE Value Batch::along(Bundle x, std::int64_t axis) const {
  if (!builder_.ok() || x.axis == axis) return x.value;
  if (!x.axis) {
    Arg::List sizes(x.value.sizes().size() + 1, -1);
    sizes[axis] = count();
    return builder_.expand(axis == 0 ? x.value : builder_.unsqueeze(x.value, axis), std::move(sizes));
  }
  // A permute that the rule has only just built is merged with this one.
  const Node earlier = x.value.producer();
  const bool merges = !earlier.is_placed() && earlier.has_role(OpRole::permute) && !earlier.arg("dims").is_none();
  pass_helpers::Dims order = pass_helpers::all_dims(x.value.meta());
  for (std::int64_t& dim : order) dim = merges ? *earlier.arg("dims").items()[dim].get<std::int64_t>() : dim;
  const std::int64_t moved = order[*x.axis];
  order.erase(order.begin() + *x.axis);
  order.insert(order.begin() + axis, moved);
  const Value source = merges ? earlier.operand(0) : x.value;
  return std::ranges::is_sorted(order) ? source : builder_.permute(source, order);
}

WEFT_INLINE Value Batch::broadcast(Bundle x, std::int64_t rank, std::int64_t axis) const {
  // Broadcasting aligns shapes from the right, so the operand lacks the first dimensions of the result.
  const std::int64_t missing = rank - x.rank();
  if (!x.axis) return axis > missing ? builder_.unsqueeze(x.value, axis - missing) : x.value;
  Value all = along(x, std::max<std::int64_t>(axis - missing, 0));
  for (std::int64_t d = axis; d < missing; ++d) all = builder_.unsqueeze(all, 1);
  return all;
}

WEFT_INLINE Value Batch::contiguous(Value x) const {
  return is_contiguous(x.meta()) ? x : builder_("aten.contiguous", {x});
}

WEFT_INLINE Value Batch::integers(const std::vector<std::int64_t>& numbers, Value like, std::int64_t ones) const {
  Sizes sizes(ones + 1, 1);
  sizes[0] = std::ssize(numbers);
  const auto data = std::make_shared<const std::vector<std::int64_t>>(numbers);
  return builder_.constant("indices", contiguous_tensor(DType::i64, std::move(sizes), like.meta().device),
                           {data->data(), data->size() * sizeof(std::int64_t), data});
}

WEFT_INLINE Values Batch::call(const std::vector<Arg>& args) const {
  return builder_.call(first().op().name, {args.begin(), args.end()}, first().result_count());
}

}  // namespace weft::inline v1
