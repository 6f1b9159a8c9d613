// The executors take these answers as leave to run work side by side, so each is checked element by element.
#include "exec/kernel/overlap.hpp"

#include "exec/cuda/shared_layout.hpp"
#include "exec/random_views.hpp"
#include "support/support.hpp"

namespace weft::test {
namespace {

using detail::View;

constexpr std::byte* const* no_storage = nullptr;

/// Mostly returns two parts of one tensor. At times a stride is arbitrary, as after `expand`, `unfold` or `as_strided`.
std::array<View, 2> related_views(RandomViews& random) {
  const View whole = random.whole(no_storage, 48);
  std::array views{random.part_of(whole), random.part_of(random.below(2) ? whole : random.whole(no_storage, 48))};
  for (View& view : views) {
    if (random.below(4) == 0) view.strides[random.below(view.rank())] = random.below(13);
  }
  return views;
}

/// Whether the views have an element in common whose coordinates in `a` and in `b` satisfy `counts`.
template <class Counts>
bool have_common_element(const View& a, const View& b, Counts counts) {
  std::multimap<std::int64_t, std::vector<std::int64_t>> places;
  for_each_element(a, [&](const auto& at, std::int64_t offset) { places.emplace(offset, at); });
  bool found = false;
  for_each_element(b, [&](const auto& at, std::int64_t offset) {
    for (auto [place, end] = places.equal_range(offset); place != end; ++place) found |= counts(place->second, at);
  });
  return found;
}

TEST(Overlap, ViewsThatAreCalledApartShareNoElement) {
  RandomViews random(1);
  int interleaved = 0;
  for (int i = 0; i < 20000; ++i) {
    const auto [a, b] = related_views(random);
    if (detail::may_overlap(a, b)) continue;
    ASSERT_FALSE(have_common_element(a, b, [](const auto&, const auto&) { return true; })) << i;
    interleaved += a.offset < b.offset + b.span() && b.offset < a.offset + a.span();
  }
  EXPECT_GT(interleaved, 50);
}

TEST(Overlap, MatchingPartsShareElementsOnlyWithEachOther) {
  RandomViews random(2);
  int matched = 0;
  for (int i = 0; i < 20000; ++i) {
    const std::array views = related_views(random);
    const View &a = views[0], &b = views[1];
    const std::int64_t dim_a = random.below(a.rank()), dim_b = random.below(b.rank());
    const std::int64_t parts = random.divisor_of(std::gcd(a.sizes[dim_a], b.sizes[dim_b]));
    if (parts == 1 || !detail::have_matching_parts(a, dim_a, b, dim_b, parts)) continue;
    ++matched;
    ASSERT_FALSE(have_common_element(a, b, [&](const auto& in_a, const auto& in_b) {
      return in_a[dim_a] * parts / a.sizes[dim_a] != in_b[dim_b] * parts / b.sizes[dim_b];
    })) << i;
  }
  EXPECT_GT(matched, 1000);
}

TEST(Overlap, ASharedLayoutGivesEachElementOnePlaceOfItsOwn) {
  RandomViews random(3);
  int translated = 0;
  for (int i = 0; i < 4000; ++i) {
    const auto [whole, other] = related_views(random);
    const auto layout = detail::gpu::SharedLayout::of(whole, random.below(2) == 0);
    if (!layout) continue;
    std::map<std::int64_t, std::int64_t> place_of, element_at;
    for (const View& view : {whole, random.part_of(whole), other}) {
      const std::optional<View> moved = layout->translated(view);
      if (!moved) continue;
      ++translated;
      bool is_consistent = true;
      for_each_element(view, [&](const auto& at, std::int64_t element) {
        const std::int64_t place = std::inner_product(at.begin(), at.end(), moved->strides.begin(), moved->offset);
        is_consistent &= place >= 0 && place < layout->size() &&
                         place_of.emplace(element, place).first->second == place &&
                         element_at.emplace(place, element).first->second == element;
      });
      ASSERT_TRUE(is_consistent) << i;
    }
  }
  EXPECT_GT(translated, 6000);
}

}  // namespace
}  // namespace weft::test
