// Prices nodes at each of the sizes at which a graph must not get slower.
#pragma once

#include "weft/detail/pass/growth.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/pass/target.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

/// A time in nanoseconds for each of the sizes that `priced_sizes` returns, and 0 for the rest.
struct Price {
  std::array<double, 4> ns{};

  Price& operator+=(const Price& other) {
    std::ranges::transform(ns, other.ns, ns.begin(), std::plus());
    return *this;
  }
  friend Price operator+(Price a, const Price& b) { return a += b; }
  friend Price operator*(Price a, double factor) {
    for (double& each : a.ns) each *= factor;
    return a;
  }
  /// Returns the sum of the times, each multiplied by the corresponding one of `weights`.
  double weighted(const Price& weights) const {
    return std::inner_product(ns.begin(), ns.end(), weights.ns.begin(), 0.0);
  }
};

class Pricer {
 public:
  /// All arguments must outlive the pricer.
  Pricer(const Target& target, const std::vector<SymbolValues>& sizes, const Rewriter& rewriter)
      : target_(target), sizes_(sizes), rewriter_(rewriter) {}

  const Target& target() const { return target_; }
  const std::vector<SymbolValues>& sizes() const { return sizes_; }
  /// Returns whether nodes on constants will be folded, and so take no time when the model runs.
  bool folds_constants() const { return rewriter_.contract().mode == Mode::frozen && !rewriter_.is_subgraph(); }

  /// Returns the price of `nodes`. In a frozen graph, nodes on constants cost nothing if `fits_budget` says that the
  /// budget for weight growth has room for their results.
  Price of(std::span<const Node> nodes, bool fits_budget = true) const {
    // Breaks ties in favour of fewer, larger nodes, since threads can share the work of a large node.
    constexpr double per_node = 1e-3;
    Price total;
    for (const Node node : nodes) {
      if (fits_budget && folds_constants() && rewriter_.constness().is_constant(node)) continue;
      for (std::size_t s = 0; s < sizes_.size(); ++s) total.ns[s] += target_.cost_at(node, sizes_[s]) + per_node;
    }
    return total;
  }

  /// Returns how much longer `reader` takes with the strides of the replacement. A view passes strides on, so a view
  /// with a single user is charged as that user would be.
  Price of_reading(Node reader, const Replacement& each) const {
    for (std::size_t i = 0; i < max_view_steps && reader.op().family == OpFamily::view && reader.result_count() == 1 &&
                            sole_user(reader.result());
         ++i)
      reader = sole_user(reader.result());
    Price change;
    for (std::size_t s = 0; s < sizes_.size(); ++s) {
      change.ns[s] = target_.reading_cost_at(reader, each.to.meta(), sizes_[s]) -
                     target_.reading_cost_at(reader, each.from.meta(), sizes_[s]);
    }
    return change;
  }

  /// Returns the price of an edit's new nodes, plus what new strides cost the existing nodes that read a replacement.
  Price after(const Edit& edit) const {
    Price total =
        of(edit.added, !folds_constants() || growth_of(edit, rewriter_.storage(), rewriter_.constness()) <= 0);
    for (const Replacement& each : edit.replaced) {
      if (!each.to.is_tensor() || same_strides(each.from.meta(), each.to.meta())) continue;
      each.from.for_each_use([&](const Use& use) {
        if (use.user && use.access != Access::metadata) total += of_reading(use.user, each);
      });
    }
    return total;
  }

  /// Returns the reason for declining a rewrite on grounds of cost, which gives both estimates at one of the sizes.
  std::string describe(double after_ns, double before_ns, std::size_t size = 0) const {
    const auto text = [](double ns) {
      return ns < 1e5 ? fmt::format("{:.3g}", ns / 1e3) : fmt::format("{:.0f}", ns / 1e3);
    };
    std::set<std::string> values;
    for (const auto& [symbol, value] : size == 0 ? SymbolValues() : sizes_[size])
      values.insert(fmt::format("{} = {}", symbol->name, value));
    return fmt::format("it would take about {} µs instead of {}{}{}", text(after_ns), text(before_ns),
                       values.empty() ? "" : " at ", join(values, std::identity()));
  }

 private:
  const Target& target_;
  const std::vector<SymbolValues>& sizes_;
  const Rewriter& rewriter_;
};

}  // namespace weft::inline v1::detail
