// The steps of views and joins.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

/// Returns another shape with as many elements, in which -1 stands for a symbolic size.
Ints reshaped(Member& m) {
  const bool is_symbolic = !m.x.meta().numel().is_constant();
  std::int64_t rest = 1;
  for (const Size size : m.x.sizes()) rest *= size.is_constant() ? size.constant() : 1;
  Ints sizes(is_symbolic ? 1 : 0, -1);
  for (std::int64_t more = m.between(0, 2); more > 0; --more) {
    sizes.push_back(std::gcd(rest, m.between(1, 4)));
    rest /= sizes.back();
  }
  if (rest > 1 || m.flag()) sizes.push_back(!is_symbolic && m.flag() ? -1 : rest);
  return sizes;
}

/// Inference has to accept a view of a tensor whose strides are unknown or symbolic, but such a view may fail when it
/// runs.
Value with_known_strides(Member& m) {
  const TensorMeta& meta = m.x.meta();
  return is_contiguous(meta) || (meta.layout && is_static(meta)) ? m.x : m.b.contiguous_copy(m.x);
}

}  // namespace

void add_views(Table& table) {
  constexpr Form full_tensor{regular, 0, 4, any_dtype}, fixed_tensor{fixed, 0, 4, any_dtype};
  table.begin_family("reshapes");
  table.add("reshape view _unsafe_view", full_tensor,
            [](Member& m) { return CallArgs{with_known_strides(m), reshaped(m)}; });
  table.add(
      "reshape view", {any, 1, 3, any_dtype},
      [](Member& m) {
        Arg::List sizes = m.b.sizes(m.x);
        sizes.insert(sizes.begin() + m.between(0, m.x.rank()), 1);
        return CallArgs{m.x, sizes};
      },
      variant("to computed sizes"));
  table.add("reshape_as view_as", fixed_tensor,
            [](Member& m) { return CallArgs{with_known_strides(m), m.data({1, m.x.meta().numel()})}; });
  table.add("flatten.using_ints", any_tensor, [](Member& m) {
    const std::int64_t first = m.dice.below(m.x.rank());
    return CallArgs{m.x, first, some_dim(m, first)};
  });
  table.add("unflatten.int", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, Ints{std::gcd(extent(m, dim), 2), -1}};
  });
  table.add("unsqueeze", any_tensor, [](Member& m) { return CallArgs{m.x, m.between(-m.x.rank() - 1, m.x.rank())}; });
  table.add("squeeze squeeze.dim squeeze.dims", any_tensor, [](Member& m) {
    const std::int64_t dim = m.between(0, m.x.rank());
    const Value x = m.dice.percent(70) ? m.b.unsqueeze(m.x, dim) : m.x;
    return accepted(m, {x, {"dim", m.op.name.ends_with("dims") ? Arg(Ints{dim}) : Arg(dim)}});
  });

  table.begin_family("other views");
  table.add("permute", any_tensor, [](Member& m) { return CallArgs{m.x, shuffled_dims(m)}; });
  table.add("transpose.int", any_tensor, [](Member& m) { return CallArgs{m.x, some_dim(m), some_dim(m)}; });
  table.add("movedim.int moveaxis.int", any_array, [](Member& m) { return CallArgs{m.x, some_dim(m), some_dim(m)}; });
  table.add("movedim.intlist moveaxis.intlist", any_array, [](Member& m) {
    Ints sources = some_dims(m), destinations = shuffled_dims(m);
    destinations.resize(sources.size());
    return CallArgs{m.x, sources, destinations};
  });
  table.add("diagonal", {regular, 2, 4, any_dtype}, [](Member& m) {
    const Ints dims = shuffled_dims(m);
    return CallArgs{m.x, m.between(-1, 1), dims[0], dims[1] - (m.flag() ? m.x.rank() : 0)};
  });
  table.add("t numpy_T", {any, 0, 2, any_dtype}, only_x);
  table.add("mT", {any, 2, 4, any_dtype}, only_x);
  table.add("expand", {any, 0, 3, any_dtype}, [](Member& m) {
    Ints sizes = numbers(m, m.between(0, 1), 1, 3);
    for (const Size size : m.x.sizes()) sizes.push_back(size == 1 ? m.between(1, 3) : -1);
    return CallArgs{m.x, sizes};
  });
  table.add("expand_as", {any, 0, 3, any_dtype},
            [](Member& m) { return CallArgs{m.x, m.data(followed_by({2}, m.x.sizes()))}; });
  table.add("detach alias", any_tensor, only_x);
  table.add("clone", any_tensor, [](Member& m) {
    return CallArgs{m.x, m.dice.pick<Arg>({Arg(), MemoryFormat::contiguous, MemoryFormat::preserve})};
  });
  table.add("contiguous", any_tensor,
            [](Member& m) { return CallArgs{m.flag() ? m.b.permute(m.x, shuffled_dims(m)) : m.x}; });
  table.add(
      "clone contiguous", {regular, 4, 4}, [](Member& m) { return CallArgs{m.x, MemoryFormat::channels_last}; },
      variant("to channels-last"));

  table.begin_family("pieces");
  table.add("select.int", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m);
    return CallArgs{m.x, dim, m.between(-extent(m, dim), extent(m, dim) - 1)};
  });
  table.add("slice.Tensor", any_array, [](Member& m) {
    return CallArgs{m.x, some_dim(m), m.dice.pick<Arg>({Arg(), 0, 1, -2}), m.dice.pick<Arg>({Arg(), 2, -1, INT64_MAX}),
                    m.between(1, 2)};
  });
  table.add("narrow", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m), start = m.dice.below(extent(m, dim));
    return CallArgs{m.x, dim, start, m.between(1, extent(m, dim) - start)};
  });
  table.add("split.Tensor chunk", full_array,
            [](Member& m) { return CallArgs{m.x, m.between(2, 3), constant_dim(m)}; });
  table.add("split_with_sizes", full_array, [](Member& m) {
    const std::int64_t dim = constant_dim(m), first = m.between(1, extent(m, dim));
    return CallArgs{m.x, Ints{first, extent(m, dim) - first}, dim};
  });
  table.add("unbind.int", full_array, [](Member& m) { return CallArgs{m.x, constant_dim(m)}; });

  table.begin_family("joins");
  table.add("cat", any_array, [](Member& m) {
    const std::int64_t dim = m.dice.below(m.x.rank());
    Values parts{m.x};
    for (std::int64_t more = m.between(1, 2); more > 0; --more) {
      Sizes sizes = m.x.sizes();
      sizes[dim] = m.between(1, 3);
      parts.insert(m.flag() ? parts.begin() : parts.end(), m.data(sizes));
    }
    return CallArgs{parts, dim};
  });
  table.add("stack", {any, 0, 3, any_dtype}, [](Member& m) {
    return CallArgs{Values{m.x, m.data(m.x.sizes())}, m.between(-m.x.rank() - 1, m.x.rank())};
  });
}

}  // namespace weft::test::step_table
