#include "exec/kernel/moves.hpp"

#include "weft/detail/ops/rearrangements.hpp"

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

/// Only the borders are filled, so that no element is written twice.
std::optional<MovesAndFills> pieces_of_pad(const KernelCall& call) {
  View x = call.tensor(0), y = call.result();
  const Arg::List& amounts = call.args[1].items();
  const auto crops = [](const Arg& amount) { return *amount.get<std::int64_t>() < 0; };
  if (padding_mode(call.op, call.arg("mode")) != "constant" || std::ranges::any_of(amounts, crops)) return std::nullopt;
  if (x.numel() == 0) return MovesAndFills{.borders = {y}};
  MovesAndFills pieces;
  for (std::int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    const std::int64_t d = y.rank() - 1 - pair, start = *amounts[2 * pair].get<std::int64_t>(),
                       end = start + x.sizes[d];
    for (const View& border : {y.narrowed(d, 0, start), y.narrowed(d, end, y.sizes[d] - end)}) {
      if (border.numel() > 0) pieces.borders.push_back(border);
    }
    y = y.narrowed(d, start, x.sizes[d]);
  }
  pieces.moves.push_back({x, y});
  return pieces;
}

/// Each dimension of the result is split in two, and the operand is broadcast along the outer one.
std::optional<MovesAndFills> pieces_of_repeat(const KernelCall& call) {
  View x = call.tensor(0), y = call.result();
  while (x.rank() < y.rank()) x = x.unsqueezed(0);
  for (std::int64_t d = y.rank() - 1; d >= 0; --d) {
    y = y.unflattened(d, y.sizes[d] / x.sizes[d]);
    x = x.unsqueezed(d);
  }
  return MovesAndFills{{{x, y}}};
}

/// The repeated dimension of the result is split in two, and the operand is broadcast along the inner one.
std::optional<MovesAndFills> pieces_of_interleave(const KernelCall& call) {
  const View x = call.tensor(0);
  View y = call.result();
  if (call.arg("dim").is_none() || x.rank() == 0) {
    for (std::int64_t d = 0; d < x.rank(); ++d) y = y.unflattened(d, x.sizes[d]);
    return MovesAndFills{{{x.unsqueezed(x.rank()), y}}};
  }
  const std::int64_t d = *call.arg("dim").get<std::int64_t>();
  return MovesAndFills{{{x.unsqueezed(d + 1), y.unflattened(d, x.sizes[d])}}};
}

/// Each shifted dimension is cut in two parts, which change places.
std::optional<MovesAndFills> pieces_of_roll(const KernelCall& call) {
  const Arg::List dims = call.arg("dims").items(), shifts = call.arg("shifts").items();
  constexpr std::size_t most_dims = 4;
  if (dims.empty() || call.result().rank() == 0 || dims.size() > most_dims) return std::nullopt;
  std::vector<Move> moves{{call.tensor(0), call.result()}};
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (std::ranges::count(dims, dims[i]) > 1) return std::nullopt;
    const std::int64_t d = *dims[i].get<std::int64_t>(), size = call.result().sizes[d];
    const std::int64_t shift = (*shifts[i].get<std::int64_t>() % size + size) % size;
    for (const auto& [from, to] : std::exchange(moves, {})) {
      moves.push_back({from.narrowed(d, 0, size - shift), to.narrowed(d, shift, size - shift)});
      if (shift > 0) moves.push_back({from.narrowed(d, size - shift, shift), to.narrowed(d, 0, shift)});
    }
  }
  return MovesAndFills{std::move(moves)};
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

const std::map<std::string, CutIntoPieces, std::less<>>& piecewise_ops() {
  static const std::map<std::string, CutIntoPieces, std::less<>> all{
      {"pad", pieces_of_pad},
      {"constant_pad_nd", pieces_of_pad},
      {"repeat", pieces_of_repeat},
      {"aten.repeat_interleave.self_int", pieces_of_interleave},
      {"roll", pieces_of_roll}};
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
