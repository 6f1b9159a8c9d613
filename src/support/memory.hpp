// A model says how much memory it needs, so running out of it is an error like any other.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>

#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Aligned to a cache line, and not filled in.
Result<std::shared_ptr<std::byte>> allocate_bytes(std::size_t size);

inline Error out_of_memory(std::string message = "out of memory") {
  return {std::move(message), Error::Kind::out_of_memory};
}

/// Runs `body`, which returns a `Result`. A `place` goes only before the error that arises here.
template <class F>
auto guarded(const F& body, std::string_view place = {}) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {     // NOLINT(bugprone-empty-catch): both end below
  } catch (const std::length_error&) {  // NOLINT(bugprone-empty-catch)
  }
  return place.empty() ? out_of_memory() : out_of_memory().at(place);
}

}  // namespace weft::inline v1::detail
