// The steps of reductions, other ops along dimensions, and padding.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

CallArgs reduction_arguments(Member& m) {
  const std::optional<std::size_t> at = m.op.param_index("dim");
  const Param param = at ? m.op.params[*at] : Param{};
  const Arg dim = param.optional && m.dice.percent(20) ? Arg() : param.list ? Arg(some_dims(m)) : Arg(some_dim(m));
  // The unbiased variance of one element is NaN.
  const auto is_several = [](Size size) { return surely(less(1, size)); };
  const bool unbiased = m.x.rank() > 0 && std::ranges::all_of(m.x.sizes(), is_several) && m.flag();
  return accepted(m, {m.x,
                      {"dim", dim},
                      {"keepdim", m.flag()},
                      {"unbiased", unbiased},
                      {"correction", unbiased ? 1 : 0},
                      {"ord", m.dice.pick({1.0, 2.0, 3.0, std::numeric_limits<double>::infinity()})},
                      {"dtype", m.dice.percent(15) ? Arg(DType::f64) : Arg()}});
}

CallArgs padded(Member& m, std::int64_t dims, const char* mode) {
  const bool is_constant = std::string_view(mode) == "constant";
  Ints pad;
  for (std::int64_t i = 0; i < 2 * dims; ++i)
    pad.push_back(m.between(is_constant && m.dice.percent(10) ? -1 : 0, is_constant ? 2 : extent(m, -1 - i / 2) > 1));
  return accepted(m, {m.x, pad, {"mode", mode}, {"value", is_constant ? Arg(0.5) : Arg()}});
}

}  // namespace

void add_reductions(Table& table) {
  table.begin_family("reductions");
  table.add("sum sum.dim_IntList any any.dim any.dims all all.dim all.dims", any_tensor, reduction_arguments);
  table.add("prod prod.dim_int", any_floats, reduction_arguments);
  table.add("mean mean.dim amax amin max max.dim min min.dim argmax argmin logsumexp linalg_vector_norm", full_floats,
            reduction_arguments);
  table.add("var var.dim var.correction std std.dim std.correction", full_floats, reduction_arguments);
  table.add("var_mean var_mean.dim var_mean.correction std_mean std_mean.dim std_mean.correction", full_floats,
            reduction_arguments);

  table.begin_family("along dimensions");
  table.add("softmax.int log_softmax.int _softmax _log_softmax _safe_softmax cumsum cumprod", any_floats,
            [](Member& m) { return accepted(m, {m.x, some_dim(m), {"half_to_float", false}}); });
  table.add("flip", any_tensor, [](Member& m) { return CallArgs{m.x, some_dims(m)}; });
  table.add("roll", any_array, [](Member& m) {
    const Ints dims = some_dims(m);
    return CallArgs{m.x, numbers(m, std::max<std::int64_t>(std::ssize(dims), 1), -2, 3), dims};
  });
  table.add("tril triu", {any, 2, 4, any_dtype}, [](Member& m) { return CallArgs{m.x, m.between(-1, 1)}; });
  table.add("sort sort.stable argsort argsort.stable", any_floats, [](Member& m) {
    return accepted(m, {m.x, {"stable", true}, {"dim", some_dim(m)}, {"descending", m.flag()}});
  });
  table.add("topk", full_floats, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, m.between(1, extent(m, dim)), dim, m.flag()};
  });

  table.begin_family("padding");
  table.add("pad constant_pad_nd", features, [](Member& m) { return padded(m, m.between(1, m.x.rank()), "constant"); });
  for (std::int64_t n = 1; n <= 3; ++n) {
    const Form form{regular, n + 1, n + 2};
    table.add(fmt::format("reflection_pad{0}d replication_pad{0}d", n), form,
              [=](Member& m) { return padded(m, n, ""); });
    table.add(
        "pad", form, [=](Member& m) { return padded(m, n, m.dice.pick({"reflect", "replicate", "circular"})); },
        variant(fmt::format("from the edges of {} dimensions", n)));
  }
}

}  // namespace weft::test::step_table
