// Allocation that fails with an `Error`. The model being loaded or run decides how much memory is needed, so running
// out of memory is an ordinary error and not an exception.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>

#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Allocates uninitialised memory that is aligned to a cache line.
Result<std::shared_ptr<std::byte>> allocate_bytes(std::size_t size);

inline Error out_of_memory(std::string message = "out of memory") {
  return {std::move(message), Error::Kind::out_of_memory};
}

/// Runs `body`, which returns a `Result`, and turns an allocation that throws into an out-of-memory error. `place` is
/// prefixed to that error only, and not to an error that `body` returns.
template <class F>
auto guarded(const F& body, std::string_view place = {}) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {     // NOLINT(bugprone-empty-catch): both return the error below
  } catch (const std::length_error&) {  // NOLINT(bugprone-empty-catch)
  }
  return place.empty() ? out_of_memory() : out_of_memory().at(place);
}

}  // namespace weft::inline v1::detail
