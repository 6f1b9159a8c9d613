// The entry points for libFuzzer. WEFT_READER names one of the functions of readers.hpp.
#include <algorithm>
#include <cstdlib>

#include "readers.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const weft::Status status = weft::fuzz::WEFT_READER({reinterpret_cast<const char*>(data), size});
  if (status) return 0;
  fmt::print(stderr, "FAULT: {}\n", status.error().message);
  std::abort();
}

#ifdef WEFT_MUTATES_ARCHIVES
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  weft::fuzz::Dice dice(seed);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const auto mutated =
      dice.percent(input.starts_with("PK") ? 20 : 90) ? weft::fuzz::mutated_archive(input, dice) : std::nullopt;
  if (!mutated || mutated->size() > most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(*mutated, data);
  return mutated->size();
}
#endif
// NOLINTEND(readability-identifier-naming)
