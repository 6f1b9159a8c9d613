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

inline bool is_out_of_memory(const Error& error) { return error.message.find("out of memory") != std::string::npos; }

template <class F>
auto guarded(const F& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return invalid("out of memory");
  } catch (const std::length_error&) {
    return invalid("out of memory");
  }
}

}  // namespace weft::inline v1::detail
