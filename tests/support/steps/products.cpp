// The steps of products, their algebra, and attention.
#include "support/steps/table.hpp"

namespace weft::test::step_table {
namespace {

/// Returns the other operand of a `matmul` whose inner size is `inner`: a vector, a matrix, or a batch of matrices.
Value matmul_operand(Member& m, std::int64_t rank, Size inner, bool is_left) {
  if (rank == 1) return m.weight({inner});
  const Size outer = m.between(1, 4);
  Sizes batch = rank == 2 ? Sizes{} : m.x.rank() > 2 ? narrower(m, leading(m, 2)) : Sizes{m.between(1, 3)};
  if (rank > 2 && (batch.empty() || m.dice.percent(20)))
    batch = followed_by({2}, m.x.rank() > 2 ? leading(m, 2) : batch);
  return m.weight(followed_by(batch, is_left ? Sizes{outer, inner} : Sizes{inner, outer}));
}

/// Each letter of `equation` that the first operand lacks gets a size of its own.
CallArgs einsum_arguments(Member& m, std::string_view equation) {
  const std::string_view inputs = equation.substr(0, equation.find('-')), first = inputs.substr(0, inputs.find(','));
  std::map<char, Size> letters;
  for (std::int64_t i = 1; i <= std::ssize(first) && first.end()[-i] != '.'; ++i)
    letters[first.end()[-i]] = m.x.size(-i);
  Values operands{m.x};
  for (std::size_t start = first.size() + 1; start < inputs.size(); ++start) {
    Sizes sizes;
    for (; start < inputs.size() && inputs[start] != ','; ++start)
      sizes.push_back(letters.try_emplace(inputs[start], m.between(1, 3)).first->second);
    operands.push_back(m.weight(sizes));
  }
  return {std::string(equation), operands};
}

}  // namespace

void add_products(Table& table) {
  constexpr Form vector{regular, 1, 1}, matrix{any, 2, 2}, batch{any, 3, 3};
  const auto scale = [](Member& m) { return m.dice.pick<Arg>({1, 1, 1, 0.5, 0}); };
  table.begin_family("linear");
  table.add("linear", {any, 1, 4}, [](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.x, m.weight({width, m.x.size(-1)}), m.maybe_weight({width})};
  });
  table.add("mm", matrix, [](Member& m) { return CallArgs{m.x, m.weight({m.x.size(1), m.between(1, 4)})}; });
  table.add(
      "addmm", matrix,
      [](Member& m) {
        const Size width = m.between(1, 4);
        return CallArgs{m.weight({width}), m.x, m.b.permute(m.weight({width, m.x.size(1)}), {1, 0})};
      },
      variant("as a linear"));

  table.begin_family("products");
  table.add(
      "linear", {any, 2, 4},
      [](Member& m) {
        const Size width = m.between(1, 4);
        Sizes bias = narrower(m, followed_by(leading(m, 1), {width}));
        for (Size& size : bias) size = m.flag() ? 1 : size;
        return CallArgs{m.x, m.weight({width, m.x.size(-1)}), m.weight(bias)};
      },
      variant("with a bias of any shape"));
  table.add(
      "mm", matrix, [](Member& m) { return CallArgs{m.weight({m.between(1, 4), m.x.size(0)}), m.x}; },
      variant("from the left"));
  table.add("addmm", matrix, [=](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.weight(narrower(m, {m.x.size(0), width})), m.x, m.weight({m.x.size(1), width}), scale(m),
                    scale(m)};
  });
  table.add("bmm", batch, [](Member& m) { return CallArgs{m.x, m.data({m.x.size(0), m.x.size(2), m.between(1, 4)})}; });
  table.add("baddbmm", batch, [=](Member& m) {
    const Size width = m.between(1, 4);
    return CallArgs{m.weight(narrower(m, followed_by(leading(m, 1), {width}))), m.x,
                    m.data({m.x.size(0), m.x.size(2), width}), scale(m), scale(m)};
  });
  table.add("mv", matrix, [](Member& m) { return CallArgs{m.x, m.weight({m.x.size(1)})}; });
  table.add("dot vdot", vector, [](Member& m) { return CallArgs{m.x, m.weight(m.x.sizes())}; });
  table.add("outer", vector, [](Member& m) { return CallArgs{m.x, m.weight({m.between(1, 4)})}; });
  table.add("tensordot", {regular, 1, 3}, [](Member& m) {
    Ints own = shuffled_dims(m), others;
    own.resize(m.between(0, m.x.rank()));
    Sizes sizes = sizes_of(numbers(m, m.between(0, 1), 1, 3));
    for (const std::int64_t dim : own) {
      others.push_back(std::ssize(sizes));
      sizes.push_back(m.x.size(dim));
    }
    return CallArgs{m.x, m.weight(followed_by(sizes, sizes_of(numbers(m, m.between(0, 1), 1, 3)))), own, others};
  });

  table.begin_family("matmul");
  constexpr const char* operand_names[] = {"", "vector", "matrix", "batch"};
  for (std::int64_t own = 1; own <= 3; ++own) {
    for (std::int64_t other = 1; other <= 3; ++other) {
      const Form form{regular, own, own == 3 ? 4 : own};
      table.add(
          "matmul", form, [=](Member& m) { return CallArgs{m.x, matmul_operand(m, other, m.x.size(-1), false)}; },
          variant(fmt::format("{} by a weight {}", operand_names[own], operand_names[other])));
      table.add(
          "matmul", form,
          [=](Member& m) { return CallArgs{matmul_operand(m, other, m.x.size(own == 1 ? 0 : -2), true), m.x}; },
          variant(fmt::format("weight {} by a {}", operand_names[other], operand_names[own])));
    }
  }

  table.begin_family("einsum");
  for (const std::string_view equation : {"ij,jk->ik", "ij,kj", "bij,bjk->bki", "bi,oij,bj->bo", "bfd,fde->bfe",
                                          "ij,ij->", "bi,j->bij", "bi,jj->b", "...i,oi->...o", "zA,Ay"}) {
    const auto rank = static_cast<std::int64_t>(equation.find_first_of(",-"));
    table.add(
        "einsum", equation.starts_with('.') ? features : Form{regular, rank, rank},
        [=](Member& m) { return einsum_arguments(m, equation); }, variant(std::string(equation)));
  }

  table.begin_family("algebra");
  table.add(
      "add.Tensor", features,
      [](Member& m) {
        const Size inner = m.x.size(-1), width = m.between(2, 6), rank = m.between(1, 2);
        const Value weight = m.weight({width, inner}), base = m.b.linear(m.x, weight, m.maybe_weight({width}));
        const Value down = m.b.linear(m.x, m.weight({rank, inner})), up = m.b.linear(down, m.weight({width, rank}));
        return CallArgs{base, m.flag() ? m.b.mul(up, 0.5) : up};
      },
      variant("of a low-rank adapter"));
  ParallelStep near = variant("of near output widths");
  near.needs_freezing = true;
  const auto own_weight = [](Member& m, const Sizes& sizes) {
    return m.own({OperandNeed::Use::weight, m.dtype(), sizes});
  };
  table.add(
      "linear", features,
      [=](Member& m) {
        const Size width = 64 + m.index;
        return CallArgs{m.x, own_weight(m, {width, m.x.size(-1)}), m.flag() ? own_weight(m, {width}) : Value()};
      },
      near);
  // Inputs would have to be padded in each call, so only a target with grouped products joins these.
  near.variant = "of near input widths";
  near.needs_freezing = false;
  table.add(
      "linear", {absent},
      [=](Member& m) {
        const Size inner = 64 + m.index;
        const Value x = m.own({OperandNeed::Use::data, m.dtype(), {m.rows, inner}});
        return CallArgs{x, own_weight(m, {3, inner}), m.maybe_weight({3})};
      },
      near);

  table.begin_family("attention");
  for (const std::string_view kind : {"plain", "causal", "boolean mask", "additive mask", "grouped queries"}) {
    const bool is_grouped = kind == "grouped queries";
    table.add(
        "scaled_dot_product_attention", {regular, is_grouped ? 4 : 2, 4},
        [=](Member& m) {
          const Size length = m.between(1, 4);
          Sizes heads = leading(m, 2);
          if (is_grouped) heads[1] = extent(m, 1) % 2 == 0 ? extent(m, 1) / 2 : 1;
          const Value key = m.data(followed_by(heads, {length, m.x.size(-1)}));
          const Value value = m.data(followed_by(heads, {length, m.flag() ? m.x.size(-1) : 2}));
          const Sizes scores = followed_by(narrower(m, leading(m, 2)), {m.flag() ? m.x.size(-2) : 1, length});
          const Value mask = kind == "boolean mask"    ? m.mask(scores)
                             : kind == "additive mask" ? m.data(scores)
                                                       : Value();
          return CallArgs{m.x, key, value, mask, 0.0, kind == "causal", m.flag() ? Arg(0.7) : Arg(), is_grouped};
        },
        variant(std::string(kind)));
  }
}

}  // namespace weft::test::step_table
