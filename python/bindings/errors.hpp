// Turns weft's errors into Python's exceptions.
#pragma once

#include <new>
#include <stdexcept>
#include <utility>

#include "weft/support/result.hpp"

namespace weft::python {

/// Python sees this exception as `weft.Error`.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline void fail(const Error& error) {
  if (error.kind == Error::Kind::out_of_memory) throw std::bad_alloc();
  throw Failure(error.message);
}

inline void must(const Status& status) {
  if (!status) fail(status.error());
}

template <class T>
T must(Result<T> result) {
  if (!result) fail(result.error());
  return *std::move(result);
}

}  // namespace weft::python
