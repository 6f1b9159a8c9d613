// The steps of ops that read a table at given indices.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

struct LookupTable {
  Value weight;
  std::int64_t rows;  ///< The length of the shortest table.
};

LookupTable lookup_table(Member& m, bool is_ragged) {
  const std::int64_t rows = m.between(2, 9), width = m.between(1, 4);
  return {is_ragged ? m.own({OperandNeed::Use::weight, m.dtype(), {rows + m.index * 3 % 17, width}})
                    : m.weight({rows, width}),
          rows};
}

CallArgs embedding_arguments(Member& m, bool is_ragged) {
  const auto [weight, rows] = lookup_table(m, is_ragged);
  const Sizes sizes = m.dice.pick<Sizes>({Sizes{}, Sizes{m.rows}, Sizes{m.rows}, Sizes{m.rows, m.between(1, 3)}});
  return {weight, m.ids(sizes, rows, m.dice.percent(20) ? DType::i32 : DType::i64), m.dice.percent(20) ? 1 : -1};
}

CallArgs bag_arguments(Member& m, bool is_ragged) {
  const auto [weight, rows] = lookup_table(m, is_ragged);
  const std::int64_t bags = m.between(1, 3), length = m.between(1, 3), mode = m.between(0, 2);
  const bool includes_last = m.dice.percent(30), is_even = m.flag();
  const Value ids = m.ids({bags * length}, rows);
  Value offsets = m.b("aten.arange.start_step", {0, (bags + (includes_last ? 1 : 0)) * length, length});
  if (!is_even) {
    // Each member has bags of its own lengths, some of them empty.
    std::vector<double> starts;
    starts.reserve(bags + 1);
    for (std::int64_t i = 0; i < bags; ++i) starts.push_back(static_cast<double>(i * (m.index % (length + 1))));
    if (includes_last) starts.push_back(static_cast<double>(bags * length));
    const TensorMeta meta = contiguous_tensor(DType::i64, {std::ssize(starts)});
    offsets = m.b.constant(fmt::format("offsets{}", m.b.graph().node_count()), meta,
                           must(Tensor::from_values(meta, starts)).bytes());
  }
  const Value factors = mode == 0 && m.flag() ? m.data({bags * length}) : Value();
  // Exports write no padding as none. To the overload that they call, -1 is the last row.
  const Arg padding = m.dice.percent(30)                   ? m.dice.pick<Arg>({1, -1})
                      : m.op.name.ends_with("padding_idx") ? Arg()
                                                           : Arg(-1);
  return accepted(m, {weight, ids, offsets, false, mode, false, factors, includes_last, {"padding_idx", padding}});
}

}  // namespace

void add_lookups(Table& table) {
  table.begin_family("lookups");
  for (const bool is_ragged : {false, true}) {
    ParallelStep extra = variant(is_ragged ? "in tables of different lengths" : "");
    table.add("embedding", {absent}, [=](Member& m) { return embedding_arguments(m, is_ragged); }, extra);
    table.add(
        "index.Tensor", {absent},
        [=](Member& m) {
          const CallArgs lookup = embedding_arguments(m, is_ragged);
          return CallArgs{lookup[0], Arg::list({lookup[1].value})};
        },
        extra);
    extra.has_by_products = true;
    table.add(
        "embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only", {absent},
        [=](Member& m) { return bag_arguments(m, is_ragged); }, extra);
  }
  table.add("index_select", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, m.ids(m.dice.percent(15) ? Sizes{} : Sizes{m.between(1, 4)}, extent(m, dim))};
  });
  table.add(
      "index.Tensor", full_array,
      [](Member& m) {
        const std::int64_t dim = (constant_dim(m) + m.x.rank()) % m.x.rank(), length = extent(m, dim);
        Arg::List indices(dim);
        indices.emplace_back(m.b.sub(m.ids(m.flag() ? Sizes{m.between(1, 4)} : Sizes{2, 2}, 2 * length), length));
        return CallArgs{m.x, indices};
      },
      variant("with indices from either end"));
  table.add("gather", full_array, [](Member& m) {
    const std::int64_t dim = (constant_dim(m) + m.x.rank()) % m.x.rank();
    Sizes sizes = m.x.sizes();
    for (Size& size : sizes) size = m.dice.percent(20) ? 1 : size;
    sizes[dim] = m.between(1, 4);
    return CallArgs{m.x, dim, m.ids(sizes, extent(m, dim))};
  });
}

}  // namespace weft::test::step_table
