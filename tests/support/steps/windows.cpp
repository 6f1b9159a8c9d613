// The steps of convolutions, pooling and upsampling.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

Ints window(Member& m, std::int64_t n) {
  Ints sizes;
  for (std::int64_t i = -n; i < 0; ++i) sizes.push_back(m.between(1, std::min<std::int64_t>(extent(m, i), 3)));
  return sizes;
}

CallArgs convolution_arguments(Member& m, std::int64_t n, bool is_transposed) {
  const std::int64_t channels = extent(m, -n - 1), groups = m.flag() ? 1 : std::gcd(channels, m.dice.pick({2, 12}));
  const std::int64_t width = m.between(1, 2);
  const Sizes head = is_transposed ? Sizes{channels, width} : Sizes{groups * width, channels / groups};
  const Value weight = m.weight(followed_by(head, sizes_of(window(m, n)))), bias = m.maybe_weight({groups * width});
  const bool is_named = m.op.name.ends_with(".padding");
  const Ints stride = numbers(m, n, 1, is_named ? 1 : 2);
  Ints extra;
  for (const std::int64_t step : stride) extra.push_back(is_transposed ? m.dice.below(step) : 0);
  return accepted(m, {m.x,
                      weight,
                      bias,
                      {"stride", stride},
                      {"padding", is_named ? Arg(m.dice.pick({"same", "valid"})) : Arg(numbers(m, n, 0, 1))},
                      {"dilation", numbers(m, n, 1, m.dice.percent(25) ? 2 : 1)},
                      {"transposed", is_transposed},
                      {"output_padding", extra},
                      {"groups", groups}});
}

CallArgs pooling_arguments(Member& m, std::int64_t n) {
  const Ints kernel = window(m, n);
  Ints padding;
  for (const std::int64_t size : kernel) padding.push_back(m.between(0, size / 2));
  return accepted(m, {m.x,
                      kernel,
                      {"stride", m.flag() ? Ints{} : numbers(m, n, 1, 2)},
                      {"padding", padding},
                      {"ceil_mode", m.flag()},
                      {"count_include_pad", m.flag()},
                      {"divisor_override", m.dice.percent(20) ? Arg(3) : Arg()}});
}

CallArgs upsampling_arguments(Member& m, std::int64_t n) {
  const bool by_factor = m.op.param_index("scale_factors") && m.flag();
  return accepted(m, {m.x,
                      by_factor ? Arg() : Arg(numbers(m, n, 1, 5)),
                      {"align_corners", m.flag()},
                      {"scale_factors", by_factor ? Arg(std::vector(n, m.dice.pick({1.5, 2.0}))) : Arg()}});
}

}  // namespace

void add_windows(Table& table) {
  table.begin_family("convolutions");
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form batched{regular, n + 2, n + 2}, single{fixed, n + 1, n + 1};
    const auto plain = [=](Member& m) { return convolution_arguments(m, n, false); };
    const auto transposed = [=](Member& m) { return convolution_arguments(m, n, true); };
    const std::string transposed_name = fmt::format("conv_transpose{}d{}", n, n > 1 ? ".input" : "");
    table.add(fmt::format("conv{0}d conv{0}d.padding", n), batched, plain);
    table.add(fmt::format("conv{}d", n), single, plain, variant("without a batch"));
    table.add(transposed_name, batched, transposed);
    if (n > 1) {
      const auto in_channels_last = [=](Member& m) {
        m.x = m.b("aten.clone", {m.x, n == 2 ? MemoryFormat::channels_last : MemoryFormat::channels_last_3d});
        return convolution_arguments(m, n, m.flag());
      };
      table.add("convolution", batched, in_channels_last, variant(fmt::format("channels-last {}d", n)));
    }
    table.add(transposed_name, single, transposed, variant("without a batch"));
    table.add("convolution", batched, plain, variant(fmt::format("{}d", n)));
    table.add("convolution", batched, transposed, variant(fmt::format("transposed {}d", n)));
  }

  table.begin_family("pooling");
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form form{regular, n + 1, n + 2};
    const auto adaptive = [=](Member& m) { return CallArgs{m.x, numbers(m, n, 1, 3)}; };
    table.add(fmt::format("avg_pool{0}d max_pool{0}d max_pool{0}d_with_indices", n), form,
              [=](Member& m) { return pooling_arguments(m, n); });
    table.add(fmt::format("adaptive_avg_pool{0}d adaptive_max_pool{0}d", n), form, adaptive);
    if (n > 1) table.add(fmt::format("_adaptive_avg_pool{}d", n), form, adaptive);
  }

  table.begin_family("upsampling");
  constexpr const char* smooth[] = {"", "upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec"};
  for (std::int64_t n = 1; n <= 3; ++n) {
    table.add(fmt::format("upsample_nearest{0}d.vec _upsample_nearest_exact{0}d.vec {1}", n, smooth[n]),
              {regular, n + 2, n + 2}, [=](Member& m) { return upsampling_arguments(m, n); });
  }
}

}  // namespace weft::test::step_table
