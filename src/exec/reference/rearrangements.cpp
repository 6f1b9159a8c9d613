// Ops that rearrange or pad their operand, with a separate mapping of positions for each dimension, and `tril` and
// `triu`.
#include "weft/detail/ops/rearrangements.hpp"

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

constexpr std::int64_t no_source = -1;

std::int64_t wrapped(std::int64_t position, std::int64_t size) { return (position % size + size) % size; }

/// `source(d, i, size)` returns the operand's position that goes to position i of dimension d, or `no_source` if
/// position i holds the fill value.
Step rearrange(const KernelCall& call, FunctionRef<std::int64_t(std::int64_t, std::int64_t, std::int64_t)> source) {
  const View& result = call.result();
  View input = call.tensor(0);
  while (input.rank() < result.rank()) input = input.unsqueezed(0);
  std::vector<Dims> sources(input.sizes.size());
  for (std::int64_t d = 0; d < input.rank(); ++d) {
    for (std::int64_t i = 0; i < result.sizes[d]; ++i) sources[d].push_back(source(d, i, input.sizes[d]));
  }
  const Arg value = call.arg("value");
  const Arg fill = result.dtype == DType::boolean ? Arg(value.number().value_or(0) != 0) : value;
  return wide_step(result.dtype, [=]<class T>(T) {
    const Elements<T> x = load<T>(input);
    Elements<T> y(result.numel());
    for (Eigen::Index i = 0; i < y.size(); ++i) {
      std::int64_t from = 0;
      for (std::int64_t d = result.rank() - 1, rest = i, span = 1; d >= 0 && from != no_source; --d) {
        const std::int64_t position = sources[d][rest % result.sizes[d]];
        from = position == no_source ? no_source : from + position * span;
        rest /= result.sizes[d];
        span *= input.sizes[d];
      }
      y[i] = from == no_source ? number_as<T>(fill) : x[from];
    }
    store(y, result);
  });
}

Step pad(const KernelCall& call) {
  const std::string mode = padding_mode(call.op, call.arg("mode"));
  const Arg::List& amounts = call.args[1].items();
  return rearrange(call, [&](std::int64_t d, std::int64_t i, std::int64_t size) {
    const auto pair = static_cast<std::size_t>(2 * (call.result().rank() - 1 - d));
    const std::int64_t p = pair < amounts.size() ? i - *amounts[pair].get<std::int64_t>() : i;
    if (p >= 0 && p < size) return p;
    if (mode == "reflect") return p < 0 ? -p : 2 * (size - 1) - p;
    if (mode == "replicate") return p < 0 ? 0 : size - 1;
    return mode == "circular" ? wrapped(p, size) : no_source;
  });
}

Step flip_or_roll(const KernelCall& call) {
  const Arg::List dims = call.arg("dims").items(), shifts = call.arg("shifts").items();
  return rearrange(call, [&](std::int64_t d, std::int64_t i, std::int64_t size) {
    const auto found = std::ranges::find(dims, Arg(d));
    if (found == dims.end()) return i;
    return shifts.empty() ? size - 1 - i : wrapped(i - *shifts[found - dims.begin()].get<std::int64_t>() % size, size);
  });
}

Step triangle(const KernelCall& call, bool keeps_lower) {
  const View input = call.tensor(0);
  const View& result = call.result();
  return wide_step(result.dtype, [=, diagonal = *call.args[1].get<std::int64_t>()]<class T>(T) {
    Elements<T> x = load<T>(input);
    const std::int64_t rows = input.sizes.end()[-2], columns = input.sizes.back();
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      const std::int64_t own = i % columns - i / columns % rows;
      if (keeps_lower ? own > diagonal : own < diagonal) x[i] = 0;
    }
    store(x, result);
  });
}

}  // namespace

void add_reference_rearrangements(KernelTable& table) {
  table["pad"] = table["constant_pad_nd"] = pad;
  for (const int n : {1, 2, 3})
    table[fmt::format("reflection_pad{}d", n)] = table[fmt::format("replication_pad{}d", n)] = pad;
  table["flip"] = table["roll"] = flip_or_roll;
  table["repeat"] = [](const KernelCall& call) {
    return rearrange(call, [](std::int64_t, std::int64_t i, std::int64_t size) { return i % size; });
  };
  table["tril"] = [](const KernelCall& call) { return triangle(call, true); };
  table["triu"] = [](const KernelCall& call) { return triangle(call, false); };
}

}  // namespace weft::inline v1::detail
