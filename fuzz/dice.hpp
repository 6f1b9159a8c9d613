#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace weft::fuzz {

/// A source of random numbers. A copy yields the same sequence again, which is used to make sibling nodes alike.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_(static_cast<std::uint32_t>(std::mt19937_64(seed)() >> 33)) {}

  /// Returns a number in [0, `count`), or 0 if `count` is 0.
  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>((bits_() >> 4) % (count == 0 ? 1 : count)); }
  bool percent(int chance) { return below(100) < chance; }
  Dice fork() { return Dice(bits_()); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class Range>
  auto pick(const Range& choices) {
    return choices[below(std::size(choices))];
  }

 private:
  std::minstd_rand bits_;
};

}  // namespace weft::fuzz
