// Memory that a kernel needs only while it runs. A plan keeps the blocks that its first run allocated, so kernels can
// use ordinary vectors and yet later runs allocate nothing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace weft::inline v1::detail {

/// Allocates blocks whose sizes are powers of two, and keeps released blocks in free lists for reuse.
class ScratchPool {
 public:
  /// While a scope is alive, the `Scratch` vectors that its thread creates allocate from `pool`.
  class Scope {
   public:
    explicit Scope(ScratchPool& pool) : outer_(std::exchange(current(), &pool)) {}
    Scope(const Scope&) = delete;
    ~Scope() { current() = outer_; }

   private:
    ScratchPool* outer_;
  };

  ScratchPool() = default;
  ScratchPool(const ScratchPool&) = delete;
  ~ScratchPool() {
    for (Block* block : free_) {
      while (block) ::operator delete(std::exchange(block, block->next));
    }
  }

  static ScratchPool*& current() {
    thread_local ScratchPool* pool = nullptr;
    return pool;
  }

  void* allocate(std::size_t size) {
    Block*& first = free_[size_class(size)];
    return first ? std::exchange(first, first->next) : ::operator new(std::size_t{1} << size_class(size));
  }
  void release(void* block, std::size_t size) { free_[size_class(size)] = new (block) Block{free_[size_class(size)]}; }

 private:
  struct Block {
    Block* next;
  };

  /// The result is below 64, because no vector asks for half of the address space.
  static std::size_t size_class(std::size_t size) { return std::bit_width(std::max(size, sizeof(Block)) - 1); }

  std::array<Block*, 64> free_{};
};

template <class T>
struct ScratchAllocator {
  using value_type = T;

  ScratchAllocator() = default;
  template <class U>
  ScratchAllocator(const ScratchAllocator<U>& other) : pool(other.pool) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(pool ? pool->allocate(count * sizeof(T)) : ::operator new(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) {
    pool ? pool->release(block, count * sizeof(T)) : ::operator delete(block);
  }
  /// A copy of a vector uses the current pool and not the original's, because a running kernel copies vectors that were
  /// prepared outside any scope.
  ScratchAllocator select_on_container_copy_construction() const { return {}; }
  bool operator==(const ScratchAllocator&) const = default;

  ScratchPool* pool = ScratchPool::current();
};

/// A vector in scratch memory. If it is created while a plan runs, it must not outlive the step that creates it.
template <class T>
using Scratch = std::vector<T, ScratchAllocator<T>>;

}  // namespace weft::inline v1::detail
