// Kernels that copy elements, or fill a tensor from scalar arguments.
#include <cstring>

#include "exec/kernel/moves.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// A constant size turns each `memmove` into a load and a store.
template <std::size_t Size>
void move_strided(const RowLoop<2>& loop) {
  const std::int64_t length = loop.length(), from_step = loop.step(0), to_step = loop.step(1);
  loop.run([&](const RowLoop<2>::Pointers& row) {
    for (std::int64_t i = 0; i < length; ++i) std::memmove(row[1] + i * to_step, row[0] + i * from_step, Size);
  });
}

/// Copies bit for bit, and so also works for dtypes that weft does not compute with.
void move_bytes(const RowLoop<2>& loop, std::int64_t size) {
  const bool whole_rows = loop.step(0) == size && loop.step(1) == size;
  if (!whole_rows && size == 4) return move_strided<4>(loop);
  const std::int64_t count = whole_rows ? 1 : loop.length(), bytes = whole_rows ? size * loop.length() : size;
  loop.run([&](const RowLoop<2>::Pointers& row) {
    for (std::int64_t i = 0; i < count; ++i) std::memmove(row[1] + i * loop.step(1), row[0] + i * loop.step(0), bytes);
  });
}

void convert_elements(const View& from, const View& to) {
  with_wide_type(from.dtype, [&]<class T>(T) { store(load<T>(from), to); });
}

Step round_step(const std::vector<Move>& moves, Parallel* parallel) {
  std::vector<Step> steps;
  std::int64_t elements = 0;
  bool converts = false;
  for (const auto& [from, to] : moves) {
    steps.push_back(copy_step(from, to, from.storage == to.storage));
    elements += to.numel();
    converts |= from.dtype != to.dtype;
  }
  constexpr std::int64_t min_parallel_elements = 1 << 18;
  if (!parallel || steps.size() < 2 || elements < min_parallel_elements || converts)
    return in_sequence(std::move(steps));
  return infallible([steps = std::move(steps), parallel] {
    // Moving bytes cannot fail.
    run_tasks(parallel, steps.size(), [&](std::size_t i) { static_cast<void>(steps[i]()); });
  });
}

Step moving_step(const KernelCall& call) {
  const Result<Rounds> rounds = (*find_by_op(movers(), call.op))(call);
  if (!rounds) return failing(rounds.error());
  std::vector<Step> steps;
  for (const std::vector<Move>& moves : *rounds) steps.push_back(round_step(moves, call.parallel));
  return in_sequence(std::move(steps));
}

/// Fills `result` so that element i is `start + i * step`.
Step ramp(const View& result, const Arg& start, const Arg& step) {
  const bool real = start.get<double>() || step.get<double>();
  return wide_step(real ? DType::f64 : DType::i64, [=]<class T>(T) {
    Elements<T> elements = Elements<T>::Constant(result.numel(), number_as<T>(start));
    const auto stride = static_cast<Wrapping<T>>(number_as<T>(step));
    for (Eigen::Index i = 1; stride != 0 && i < elements.size(); ++i) {
      elements[i] = static_cast<T>(static_cast<Wrapping<T>>(elements[0]) + static_cast<Wrapping<T>>(i) * stride);
    }
    store(elements, result);
  });
}

Step embedding(const KernelCall& call) {
  return [weight = call.tensor(0), indices = call.tensor(1), result = call.result()]() -> Status {
    const Elements<std::int64_t> rows = load<std::int64_t>(indices);
    const std::int64_t width = weight.sizes[1];
    for (Eigen::Index i = 0; i < rows.size(); ++i) {
      if (rows[i] < 0 || rows[i] >= weight.sizes[0])
        return invalid("the index {} is out of range for {} rows", rows[i], weight.sizes[0]);
      copy_elements(weight.narrowed(0, rows[i], 1), {result.storage, result.dtype, {1, width}, {0, 1}, i * width});
    }
    return {};
  };
}

}  // namespace

void copy_elements(const View& from, const View& to) {
  const View source = from.broadcast_to(to.sizes);
  from.dtype == to.dtype ? move_bytes(RowLoop<2>({source, to}), item_size(to.dtype)) : convert_elements(source, to);
}

Step copy_step(const View& from, const View& to, bool may_overlap) {
  const View source = from.broadcast_to(to.sizes);
  const bool bitwise = !is_computable(from.dtype) || !is_computable(to.dtype);
  if (from.dtype == to.dtype && item_size(to.dtype) > 0 && (bitwise || !may_overlap))
    return infallible([loop = RowLoop<2>({source, to}), size = item_size(to.dtype)] { move_bytes(loop, size); });
  if (bitwise) return failing(unsupported("weft cannot copy {} to {}", to_string(source.dtype), to_string(to.dtype)));
  return infallible([=] { convert_elements(source, to); });
}

void add_reference_copies(KernelTable& table) {
  for (const auto& [name, mover] : movers()) table[name] = moving_step;
  for (const auto& [name, value] : fillers())
    table[name] = [](const KernelCall& call) { return ramp(call.result(), fill_value(call), 0); };
  table["embedding"] = embedding;
  table["arange"] = [](const KernelCall& call) {
    const Arg start = call.arg("start"), step = call.arg("step");
    return ramp(call.result(), start.is_none() ? 0 : start, step.is_none() ? 1 : step);
  };
}

}  // namespace weft::inline v1::detail
