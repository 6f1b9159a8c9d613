#include "support/parallel_steps.hpp"

#include "support/steps/table.hpp"

namespace weft::test {

const std::vector<ParallelStep>& parallel_steps() {
  static const std::vector<ParallelStep> steps = [] {
    using namespace step_table;
    Table table;
    for (const auto add : {add_pointwise, add_views, add_reductions, add_norms, add_products, add_windows, add_lookups})
      add(table);
    return std::move(table).finish();
  }();
  return steps;
}

}  // namespace weft::test
