#include "exec/kernel/moves.hpp"

namespace weft::inline v1::detail {
namespace {

Result<Rounds> move_whole(const KernelCall& call) { return Rounds{{{call.tensor(0), call.result()}}}; }
Result<Rounds> move_over(const KernelCall& call) { return Rounds{{{call.tensor(1), call.result()}}}; }

/// The result is a new row-major tensor, so it can be viewed with the sizes of the source, which has as many elements.
Result<Rounds> move_reshaped(const KernelCall& call) {
  const View source = call.tensor(0);
  return Rounds{{{source, View::row_major(call.result().storage, source.dtype, source.sizes)}}};
}

Result<Rounds> move_parts(const KernelCall& call) {
  const auto dim = call.arg("dim").value_or<std::int64_t>(0);
  std::vector<Move> moves;
  std::int64_t start = 0;
  for (const Arg& item : call.args[0].items()) {
    const View part = call.op.name == "aten.stack" ? call.view(item)->unsqueezed(dim) : *call.view(item);
    if (part.numel() == 0) continue;
    const View place = call.result().narrowed(dim, start, part.sizes[dim]);
    // A part in the result's own storage was computed in place, and needs no copy.
    if (part.storage != place.storage) moves.push_back({part, place});
    start += part.sizes[dim];
  }
  return Rounds{std::move(moves)};
}

Result<Rounds> move_into_view(const KernelCall& call) {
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
    return unsupported("the scatter would write beyond the end of its first operand");
  return Rounds{{{call.tensor(0), result}}, {{call.tensor(1), View::of(*part, result.storage)}}};
}

}  // namespace

const std::map<std::string, Mover, std::less<>>& movers() {
  static const auto all = [] {
    std::map<std::string, Mover, std::less<>> table{{"cat", move_parts}, {"stack", move_parts}};
    for (const char* name :
         {"clone", "lift_fresh_copy", "_to_copy", "to", "type_as", "contiguous", "prims.convert_element_type"})
      table[name] = move_whole;
    for (const char* name : {"copy", "aten.fill.Tensor", "aten.fill_.Tensor"}) table[name] = move_over;
    for (const char* name : {"reshape", "reshape_as", "flatten"}) table[name] = move_reshaped;
    for (const char* name : {"select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter"})
      table[name] = move_into_view;
    return table;
  }();
  return all;
}

const std::map<std::string, Arg, std::less<>>& fillers() {
  static const auto all = [] {
    std::map<std::string, Arg, std::less<>> table{{"scalar_tensor", "s"}, {"fill", "value"}};
    for (const char* name :
         {"zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "empty_permuted", "new_empty"})
      table[name] = 0;
    for (const char* name : {"ones", "ones_like", "new_ones"}) table[name] = 1;
    for (const char* name : {"full", "full_like", "new_full"}) table[name] = "fill_value";
    return table;
  }();
  return all;
}

}  // namespace weft::inline v1::detail
