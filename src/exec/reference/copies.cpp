// Kernels that move elements, or make them from numbers.
#include <cstring>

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

/// Bit for bit, so it serves dtypes that weft does not compute with.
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

/// A new tensor is row-major, so it can take the shape of any source with as many elements.
Step reshape(const KernelCall& call) {
  const View source = call.tensor(0);
  return copy_step(source, View::row_major(call.result().storage, source.dtype, source.sizes));
}

Step join_parts(const KernelCall& call, bool adds_dimension) {
  const auto dim = call.arg("dim").value_or<std::int64_t>(0);
  std::vector<Step> steps;
  std::int64_t start = 0;
  bool has_one_dtype = true;
  for (const Arg& item : call.args[0].items()) {
    const View part = adds_dimension ? call.view(item)->unsqueezed(dim) : *call.view(item);
    if (part.numel() == 0) continue;
    has_one_dtype &= part.dtype == call.result().dtype;
    const View place = call.result().narrowed(dim, start, part.sizes[dim]);
    if (part.storage != place.storage) steps.push_back(copy_step(part, place));  // Else it was computed there.
    start += part.sizes[dim];
  }
  constexpr std::int64_t worth_sharing = 1 << 18;
  if (!call.parallel || call.result().numel() < worth_sharing || !has_one_dtype) return in_sequence(std::move(steps));
  return [steps = std::move(steps), parallel = call.parallel] {
    // Moving bytes cannot fail.
    run_tasks(parallel, steps.size(), [&](std::size_t i) { static_cast<void>(steps[i]()); });
    return Status();
  };
}

Step scatter(const KernelCall& call) {
  const View& result = call.result();
  const Type whole = TensorMeta{result.dtype,
                                {result.sizes.begin(), result.sizes.end()},
                                Layout{{result.strides.begin(), result.strides.end()}, result.offset}};
  std::vector<Arg> args = call.args;
  args.erase(args.begin() + 1);
  const Result<Inferred> viewed =
      infer(*call.context.find_op(call.op.view_twin), args, [&](Value) -> const Type& { return whole; });
  const TensorMeta* part = viewed ? viewed->results[0].type.tensor() : nullptr;
  if (!part || storage_bytes(*part) > storage_bytes(*whole.tensor()))
    return []() -> Status { return unsupported("it would write beyond the end of self"); };
  return in_sequence({copy_step(call.tensor(0), result), copy_step(call.tensor(1), View::of(*part, result.storage))});
}

/// Element i is `start + i * step`.
Step ramp(const View& result, const Arg& start, const Arg& step) {
  return [=] {
    const bool real = start.get<double>() || step.get<double>();
    with_wide_type(real ? DType::f64 : DType::i64, [&]<class T>(T) {
      Elements<T> elements = Elements<T>::Constant(result.numel(), number_as<T>(start));
      const auto stride = static_cast<Wrapping<T>>(number_as<T>(step));
      for (Eigen::Index i = 1; stride != 0 && i < elements.size(); ++i) {
        elements[i] = static_cast<T>(static_cast<Wrapping<T>>(elements[0]) + static_cast<Wrapping<T>>(i) * stride);
      }
      store(elements, result);
    });
    return Status();
  };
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
  if (from.dtype == to.dtype && item_size(to.dtype) > 0 && (bitwise || !may_overlap)) {
    return [loop = RowLoop<2>({source, to}), size = item_size(to.dtype)] {
      move_bytes(loop, size);
      return Status();
    };
  }
  return [=]() -> Status {
    if (bitwise) return unsupported("weft cannot copy {} to {}", to_string(source.dtype), to_string(to.dtype));
    convert_elements(source, to);
    return {};
  };
}

void add_reference_copies(KernelTable& table) {
  for (const char* name :
       {"clone", "lift_fresh_copy", "_to_copy", "to", "type_as", "contiguous", "prims.convert_element_type"}) {
    table[name] = [](const KernelCall& call) { return copy_step(call.tensor(0), call.result()); };
  }
  for (const char* name : {"reshape", "reshape_as", "flatten"}) table[name] = reshape;
  table["copy"] = [](const KernelCall& call) {
    return copy_step(call.tensor(1), call.result(), call.tensor(1).storage == call.result().storage);
  };
  table["aten.fill.Tensor"] = table["aten.fill_.Tensor"] = table["copy"];
  for (const char* name : {"select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter"})
    table[name] = scatter;
  table["cat"] = [](const KernelCall& call) { return join_parts(call, false); };
  table["stack"] = [](const KernelCall& call) { return join_parts(call, true); };
  table["embedding"] = embedding;

  for (const char* name : {"zeros", "zeros_like", "new_zeros", "zero", "empty"}) {
    table[name] = [](const KernelCall& call) { return ramp(call.result(), 0, 0); };
  }
  for (const char* name : {"ones", "ones_like", "new_ones"}) {
    table[name] = [](const KernelCall& call) { return ramp(call.result(), 1, 0); };
  }
  for (const auto& [name, param] : {std::pair{"full", "fill_value"},
                                    {"full_like", "fill_value"},
                                    {"new_full", "fill_value"},
                                    {"scalar_tensor", "s"},
                                    {"fill", "value"}}) {
    table[name] = [param](const KernelCall& call) { return ramp(call.result(), call.arg(param), 0); };
  }
  table["arange"] = [](const KernelCall& call) {
    const Arg start = call.arg("start"), step = call.arg("step");
    return ramp(call.result(), start.is_none() ? 0 : start, step.is_none() ? 1 : step);
  };
}

}  // namespace weft::inline v1::detail
