// What the files of steps share: the table that they fill, and ways to draw attributes.
#pragma once

#include <numeric>

#include "support/parallel_steps.hpp"
#include "support/support.hpp"

namespace weft::test::step_table {

using Member = StageMember;
using Form = OperandForm;
using Ints = std::vector<std::int64_t>;
using Arguments = std::function<CallArgs(Member&)>;
using enum OperandForm::Shape;

inline constexpr auto any_dtype = Form::Elements::any;
inline constexpr Form any_floats{}, any_tensor{any, 0, 4, any_dtype}, any_array{any, 1, 4, any_dtype};
inline constexpr Form full_floats{regular}, full_array{regular, 1, 4, any_dtype}, features{regular, 1, 4};

class Table {
 public:
  void begin_family(std::string name) { family_ = std::move(name); }

  /// Adds a step for each op in `names`, which are separated by spaces and leave out "aten.".
  void add(std::string_view names, Form form, const Arguments& arguments, const ParallelStep& extra = {}) {
    for (std::size_t start = 0, end = 0; start < names.size(); start = end + 1) {
      end = std::min(names.find(' ', start), names.size());
      const std::string_view name = names.substr(start, end - start);
      steps_.push_back({fmt::format("{}{}", name.starts_with("prims.") ? "" : "aten.", name), extra.variant, form,
                        arguments, family_, extra.has_by_products, extra.needs_freezing});
    }
  }

  std::vector<ParallelStep> finish() && { return std::move(steps_); }

 private:
  std::string family_;
  std::vector<ParallelStep> steps_;
};

void add_pointwise(Table& table);
void add_views(Table& table);
void add_reductions(Table& table);
void add_norms(Table& table);
void add_products(Table& table);
void add_windows(Table& table);
void add_lookups(Table& table);

inline ParallelStep variant(std::string name) {
  ParallelStep step;
  step.variant = std::move(name);
  return step;
}

inline ParallelStep with_by_products() {
  ParallelStep step;
  step.has_by_products = true;
  return step;
}

// Drawing attributes

/// Drops the named arguments that the op has no parameter for, so that overloads can share a step.
inline CallArgs accepted(const Member& m, CallArgs args) {
  std::erase_if(args, [&](const CallArg& arg) { return !arg.name.empty() && !m.op.param_index(arg.name); });
  return args;
}

inline CallArgs only_x(Member& m) { return {m.x}; }

inline std::int64_t extent(const Member& m, std::int64_t dim) { return m.x.rank() == 0 ? 1 : m.x.size(dim).constant(); }

/// Returns a dimension from `first` on, which is counted from either end.
inline std::int64_t some_dim(Member& m, std::int64_t first = 0) {
  const std::int64_t rank = std::max<std::int64_t>(m.x.rank(), 1), dim = m.between(first, rank - 1);
  return m.flag() ? dim : dim - rank;
}

inline std::int64_t constant_dim(Member& m) {
  return some_dim(m, m.x.rank() > 0 && !m.x.size(0).is_constant() ? 1 : 0);
}

inline Ints shuffled_dims(Member& m) {
  Ints dims(m.x.rank());
  std::iota(dims.begin(), dims.end(), 0);
  for (std::size_t i = dims.size(); i > 1; --i) std::swap(dims[i - 1], dims[m.dice.below(i)]);
  return dims;
}

/// The list is sometimes empty, which to most reductions means every dimension.
inline Ints some_dims(Member& m) {
  Ints dims = shuffled_dims(m);
  dims.resize(m.dice.percent(10) || dims.empty() ? 0 : 1 + m.dice.below(dims.size()));
  return dims;
}

inline Ints numbers(Member& m, std::int64_t count, std::int64_t low, std::int64_t high) {
  Ints drawn(count);
  for (std::int64_t& number : drawn) number = m.between(low, high);
  return drawn;
}

inline Sizes sizes_of(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

inline Sizes leading(const Member& m, std::int64_t dropped) {
  return {m.x.sizes().begin(), m.x.sizes().end() - dropped};
}

inline Sizes followed_by(Sizes sizes, const Sizes& more) {
  sizes.insert(sizes.end(), more.begin(), more.end());
  return sizes;
}

/// Returns a shape that broadcasts to `sizes`.
inline Sizes narrower(Member& m, Sizes sizes) {
  if (m.flag()) return sizes;
  sizes.erase(sizes.begin(), sizes.begin() + m.dice.below(sizes.size() + 1));
  for (Size& size : sizes) size = m.dice.percent(25) ? 1 : size;
  return sizes;
}

}  // namespace weft::test::step_table
