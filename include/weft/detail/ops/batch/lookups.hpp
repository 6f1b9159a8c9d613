// The batch rules of ops that read a table at given indices.
//
// Different tables are joined into one, and each member's indices are shifted to the start of its own table. An index
// outside its own table might then fall into a neighbour, so it is replaced by one that is outside the joined table.
#pragma once

#include <cstring>

#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/batch/dims.hpp"

namespace weft::inline v1::detail {

/// The members' tables as one tensor, and the members' indices into that tensor.
struct JoinedLookup {
  Value table, indices;
};

/// Joins `tables` along `dim`. `indices` must count the members along `axis`. Where `is_valid`, which may be null, is
/// false, the lookup is made to fail. `paddings` is empty or has one index for each member, and all of those become the
/// first. With `wraps`, a negative index counts from the end of its table.
inline JoinedLookup join_tables(Batch& batch, const Values& tables, std::int64_t dim, Value indices, std::int64_t axis,
                                Value is_valid = {}, const std::vector<std::int64_t>& paddings = {},
                                bool wraps = false) {
  Builder& b = batch.builder();
  std::vector<std::int64_t> starts, lengths;
  std::map<ValueId, std::int64_t> start_of;
  Values distinct;
  std::int64_t total = 0;
  for (const Value table : tables) {
    if (!table.size(dim).is_constant() || table.size(dim) == 0) {
      batch.decline(unsupported("a table is empty, or its length is not known until run time"));
      return {};
    }
    const auto [entry, is_new] = start_of.try_emplace(table, total);
    starts.push_back(entry->second);
    lengths.push_back(table.size(dim).constant());
    if (is_new) distinct.push_back(table);
    if (is_new) total += lengths.back();
  }
  if (!b.ok() || (distinct.size() == 1 && !is_valid)) return {tables[0], indices};
  const std::int64_t ones = indices.rank() - 1 - axis;
  const auto for_members = [&](const auto& number) {
    std::vector<std::int64_t> numbers(tables.size());
    std::ranges::transform(starts, lengths, numbers.begin(), number);
    return batch.integers(numbers, indices, ones);
  };
  // The test also passes if all these constants are zeros, as they are when Inductor tunes a kernel while it compiles.
  const Value least = for_members([&](std::int64_t, std::int64_t length) { return wraps ? -length : 0; });
  const Value most = for_members([](std::int64_t, std::int64_t length) { return length - 1; });
  Value is_inside = b("aten.eq.Tensor", {b("aten.clamp.Tensor", {indices, least, most}), indices});
  if (is_valid) is_inside = b("aten.logical_and", {is_inside, is_valid});
  Value shift = batch.integers(starts, indices, ones);
  if (wraps) shift = b("aten.where.self", {b("aten.lt.Scalar", {indices, 0}), for_members(std::plus()), shift});
  Value shifted = b.add(indices, shift);
  if (!paddings.empty()) {
    const Value is_padding = b("aten.eq.Tensor", {indices, batch.integers(paddings, indices, ones)});
    shifted = b("aten.masked_fill.Scalar", {shifted, is_padding, paddings[0]});
  }
  return {distinct.size() == 1 ? tables[0] : b.cat(distinct, dim),
          b("aten.where.ScalarOther", {is_inside, shifted, total})};
}

/// Returns the first member's arguments, without those that treat some rows of a table differently in the backward
/// pass. Declines if such an argument is set and the gradients matter.
inline std::vector<Arg> with_plain_gradients(Batch& batch, std::initializer_list<std::pair<const char*, Arg>> plain) {
  std::vector<Arg> args = batch.first().args();
  for (const auto& [name, value] : plain) {
    const std::optional<std::size_t> index = batch.first().op().param_index(name);
    if (!index || args[*index] == value) continue;
    if (batch.keeps_gradients()) batch.decline(unsupported("{} would give one lookup another gradient", name));
    args[*index] = value;
  }
  return args;
}

/// embedding(w_i, ids_i) = embedding(cat(w), stack(ids) + starts)[i]
inline BatchRule embedding_rule() {
  const auto build = [](Batch& batch) {
    const Values tables = batch.operands(0), ids = batch.operands(1);
    // Lookups are mostly joined after their first dimension, which then needs no copy.
    const std::int64_t usual_axis = std::min<std::int64_t>(ids[0].rank(), 1);
    const Bundle all = batch.bundle(ids, usual_axis);
    const std::int64_t axis = all.axis.value_or(usual_axis);
    const bool is_one_table = batch.is_shared(tables);
    std::vector<Arg> args =
        is_one_table
            ? with_plain_gradients(batch, {{"scale_grad_by_freq", false}})
            : with_plain_gradients(batch, {{"scale_grad_by_freq", false}, {"padding_idx", -1}, {"sparse", false}});
    const auto [table, indices] =
        is_one_table ? JoinedLookup{tables[0], all.value} : join_tables(batch, tables, 0, batch.along(all, axis), axis);
    args[0] = table;
    args[1] = indices;
    batch.result({batch.call(args)[0], axis});
  };
  return {build, {}, "weight"};
}

/// ATen's codes for the parameter `mode` of `embedding_bag`.
enum class BagMode : std::int64_t { sum, mean, max };

inline BagMode bag_mode(const Arg& mode) { return static_cast<BagMode>(mode.value_or<std::int64_t>(-1)); }

/// Returns the index that adds nothing to a bag, for a call of `op` with the `padding_idx` `given`, or none. Where that
/// parameter is optional, a negative number counts from the end of the table. Elsewhere it means that there is none.
inline std::optional<Size> padding_row(const OpDef& op, const Arg& given, Size rows) {
  const auto* index = given.get<std::int64_t>();
  if (!index || (*index < 0 && !op.params[*op.param_index("padding_idx")].optional)) return std::nullopt;
  return *index < 0 ? rows + *index : Size(*index);
}

inline std::optional<Size> padding_row(Node bag) {
  return padding_row(bag.op(), bag.arg("padding_idx"), bag.operand(0).size(0));
}

/// Returns the last element of a vector of integers, if an `arange` or a constant makes it known.
inline std::optional<std::int64_t> last_element(const Batch& batch, Value vector) {
  if (!vector.size(0).is_constant()) return std::nullopt;
  const std::int64_t last = vector.size(0).constant() - 1;
  if (const Node range = vector.producer();
      range.is("aten.arange") || range.is("aten.arange.start") || range.is("aten.arange.start_step")) {
    const Arg start = range.arg("start"), step = range.arg("step");
    if (!(start.is_none() || start.get<std::int64_t>()) || !(step.is_none() || step.get<std::int64_t>()))
      return std::nullopt;
    return start.value_or<std::int64_t>(0) + last * step.value_or<std::int64_t>(1);
  }
  if (!vector.input() || !vector.input()->data || !batch.is_constant(vector) || !is_contiguous(vector.meta()) ||
      vector.meta().layout->offset != 0)
    return std::nullopt;
  const auto read = [&](auto element) -> std::int64_t {
    std::memcpy(&element, vector.input()->data.data() + last * sizeof(element), sizeof(element));
    return element;
  };
  return vector.dtype() == DType::i32 ? read(std::int32_t{}) : read(std::int64_t{});
}

/// Whether the last bag of a call with `include_last_offset` is sure to run to the end of the indices, as it does
/// without that offset. ATen's kernels for a sum or a mean without padding disagree on the indices after a smaller last
/// offset. Its other kernels ignore the last offset.
inline bool reads_to_the_end(const Batch& batch, Node bag) {
  if (bag_mode(bag.arg("mode")) == BagMode::max || padding_row(bag)) return true;
  const std::optional<std::int64_t> end = last_element(batch, bag.operand(2));
  return end && bag.operand(1).size(0) == *end;
}

/// embedding_bag(w_i, ids_i, offsets_i) = split(embedding_bag(cat(w), cat(ids + starts), cat(offsets + i *
/// len(ids))))[i]
inline void batch_embedding_bag(Batch& batch) {
  Builder& b = batch.builder();
  const OpDef& op = batch.first().op();
  const bool includes_last = batch.first().arg("include_last_offset") == true;
  std::vector<std::int64_t> paddings;
  for (const Node member : batch.members()) {
    if (includes_last && !reads_to_the_end(batch, member))
      return batch.decline(unsupported("the last offset may lie before the end of the indices"));
    if (const std::optional<Size> row = padding_row(member)) paddings.push_back(row->constant());
  }
  const Value ids = batch.stacked(batch.operands("indices")), offsets = batch.stacked(batch.operands("offsets"));
  const Arg length = b.size(ids, 1);
  // An offset outside a member's own indices would reach those of a neighbour, so it makes the lookup fail.
  const auto in_each_member = [&](Value holds) { return b("aten.all.dim", {holds, 1, true}); };
  const Value starts_at_zero = in_each_member(b("aten.eq.Scalar", {b("aten.slice.Tensor", {offsets, 1, 0, 1}), 0}));
  const Value stays_inside = in_each_member(b("aten.eq.Tensor", {b("aten.clamp", {offsets, 0, length}), offsets}));
  const auto [table, indices] =
      join_tables(batch, batch.operands(0), 0, ids, 0, b("aten.logical_and", {starts_at_zero, stays_inside}), paddings);
  std::vector<std::int64_t> members(batch.count());
  std::iota(members.begin(), members.end(), 0);
  std::vector<Arg> args = with_plain_gradients(batch, {{"scale_grad_by_freq", false}, {"sparse", false}});
  args[0] = table;
  args[1] = batch.merge(indices, 0, 1);
  const Value starts = includes_last ? b("aten.slice.Tensor", {offsets, 1, 0, -1}) : offsets;
  args[2] = batch.merge(b.add(starts, b.mul(batch.integers(members, offsets, 1), length)), 0, 1);
  args[*op.param_index("include_last_offset")] = false;
  if (!paddings.empty()) args[*op.param_index("padding_idx")] = paddings[0];
  if (const Values weights = batch.operands("per_sample_weights"); weights[0])
    args[*op.param_index("per_sample_weights")] = merged_along(batch, weights, 0);
  state_merged_result(batch, batch.call(args)[0], 0);
}

inline BatchRule embedding_bag_rule() {
  const auto accepts = [](Node node) {
    const std::optional<Size> row = padding_row(node);
    const bool has_valid_padding =
        row ? row->is_constant() && row->constant() >= 0 && surely(less(*row, node.operand(0).size(0)))
            : !node.arg("padding_idx").get<Value>();
    return surely(less(0, node.operand(1).size(0))) && surely(less(0, node.result().size(0))) && has_valid_padding;
  };
  return {batch_embedding_bag, accepts, "weight"};
}

/// index_select(x_i, dim, ids_i) = split(index_select(cat(x, dim), dim, cat(ids + starts)), dim)[i]
inline void batch_index_select(Batch& batch) {
  const Values tables = batch.operands(0), ids = batch.operands(1);
  if (batch.is_shared(ids)) return call_along_dims(batch, batch.bundle(tables), batch.first().args());
  const std::int64_t dim = pass_helpers::dim_of(batch.first());
  const auto [table, indices] = join_tables(batch, tables, dim, batch.stacked(ids), 0);
  state_merged_result(batch, batch.call({table, dim, batch.merge(indices, 0, ids[0].rank())})[0], dim);
}

/// x_i[:, ids_i] = cat(x, 1)[:, stack(ids) mod lengths + starts][:, i], for one index in any dimension
inline BatchRule index_rule() {
  const auto build = [](Batch& batch) {
    const Values tables = batch.operands(0), ids = batch.operands(1);
    Arg::List indices = batch.first().arg("indices").items();
    const std::int64_t dim = std::ranges::find(indices, false, &Arg::is_none) - indices.begin();
    if (batch.is_shared(ids) && !batch.is_shared(tables) &&
        std::ranges::count(tables, tables[0].sizes(), &Value::sizes) == batch.count() &&
        batch.holding(tables) == Batch::Holding::stacked) {
      indices.insert(indices.begin(), Arg());
      return batch.result({batch.call({batch.stacked(tables), indices})[0], 0});
    }
    const std::int64_t usual_axis = std::min<std::int64_t>(ids[0].rank(), 1);
    const Bundle all = batch.bundle(ids, usual_axis);
    const std::int64_t axis = all.axis.value_or(usual_axis);
    const JoinedLookup joined = join_tables(batch, tables, dim, batch.along(all, axis), axis, {}, {}, true);
    indices[dim] = joined.indices;
    batch.result({batch.call({joined.table, indices})[0], dim + axis});
  };
  return {build, [](Node node) { return node.operand_count() == 2; }, "self"};
}

/// gather(x_i, dim, ids_i) = gather(stack(x), dim + 1, stack(ids))[i]
inline BatchRule gather_rule() {
  const auto build = [](Batch& batch) {
    const Bundle x = batch.bundle(batch.operands(0));
    const std::int64_t axis = x.axis.value_or(0);
    std::vector<Arg> args = with_plain_gradients(batch, {{"sparse_grad", false}});
    args[2] = batch.stacked(batch.operands(1), axis);
    call_along_dims(batch, {batch.along(x, axis), axis}, std::move(args));
  };
  return {build,
          [](Node node) { return node.operand(0).rank() > 0 && node.operand(0).rank() == node.operand(1).rank(); }};
}

}  // namespace weft::inline v1::detail
