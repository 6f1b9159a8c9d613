// The steps of norms.
#include "support/steps/table.hpp"

namespace weft::test::step_table {

void add_norms(Table& table) {
  table.begin_family("norms");
  table.add(
      "layer_norm native_layer_norm rms_norm", features,
      [](Member& m) {
        const std::int64_t first = m.flag() ? m.x.rank() - 1 : (constant_dim(m) + m.x.rank()) % m.x.rank();
        const Sizes sizes(m.x.sizes().begin() + first, m.x.sizes().end());
        Ints shape;
        for (const Size size : sizes) shape.push_back(size.constant());
        CallArgs args{m.x, shape, m.maybe_weight(sizes), {"eps", m.dice.pick({1e-5, 1e-2})}};
        if (m.op.param_index("bias")) args.emplace_back("bias", m.maybe_weight(sizes));
        return args;
      },
      with_by_products());

  constexpr Form channels{regular, 2, 4};
  const auto groups = [](Member& m) { return std::gcd(extent(m, 1), m.between(1, 4)); };
  const auto affine = [](Member& m) { return m.maybe_weight({m.x.size(1)}); };
  const auto running = [](Member& m) { return m.statistic({m.x.size(1)}); };
  table.add("group_norm", channels, [=](Member& m) { return CallArgs{m.x, groups(m), affine(m), affine(m), 1e-3}; });
  table.add(
      "native_group_norm", channels,
      [=](Member& m) {
        const Value x = is_contiguous(m.x.meta()) ? m.x : m.b.contiguous_copy(m.x);
        const Size area = product({x.sizes().begin() + 2, x.sizes().end()});
        return CallArgs{x, affine(m), affine(m), m.b.size(x, 0), extent(m, 1), area.constant(), groups(m), 1e-3};
      },
      with_by_products());
  table.add("instance_norm", {regular, 3, 4},
            [=](Member& m) { return CallArgs{m.x, affine(m), affine(m), Arg(), Arg(), true, 0.1, 1e-3, false}; });
  table.add(
      "batch_norm _native_batch_norm_legit_no_training _native_batch_norm_legit_functional", channels,
      [=](Member& m) {
        return accepted(m, {m.x,
                            affine(m),
                            affine(m),
                            running(m),
                            running(m),
                            {"training", false},
                            {"momentum", 0.1},
                            {"eps", 1e-3},
                            {"cudnn_enabled", false}});
      },
      with_by_products());
  // Core ATen writes an instance norm with this op.
  table.add(
      "_native_batch_norm_legit.no_stats", {regular, 3, 4},
      [=](Member& m) { return CallArgs{m.x, affine(m), affine(m), true, 0.1, 1e-3}; }, with_by_products());
}

}  // namespace weft::test::step_table
