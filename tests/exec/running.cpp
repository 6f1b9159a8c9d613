#include "exec/running.hpp"

#include <atomic>
#include <cstdlib>

namespace {
std::atomic<std::size_t> allocation_count = 0;
}

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT: Clang's name, which GCC 12 lacks
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
// The sanitizer's own allocator checks more than a replacement could, and reports each call.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, std::size_t /*size*/) {
  ++allocation_count;
}  // NOLINT
#else
void* operator new(std::size_t size) {
  ++allocation_count;
  void* block = std::malloc(std::max<std::size_t>(size, 1));
  return block ? block : throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
#endif

std::size_t weft::test::allocations_in(FunctionRef<void()> body) {
  const std::size_t before = allocation_count;
  body();
  return allocation_count - before;
}
