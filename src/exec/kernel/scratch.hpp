// Memory that a kernel needs only while it runs. A plan keeps what its first run took, so later runs allocate nothing,
// and kernels can still use plain vectors.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace weft::inline v1::detail {

/// Hands out blocks whose sizes are powers of two, and takes them back for the next request.
class Recycler {
 public:
  /// While this lives, the `Scratch` vectors that its thread makes draw on `recycler`.
  class Scope {
   public:
    explicit Scope(Recycler& recycler) : outer_(std::exchange(current(), &recycler)) {}
    Scope(const Scope&) = delete;
    ~Scope() { current() = outer_; }

   private:
    Recycler* outer_;
  };

  Recycler() = default;
  Recycler(const Recycler&) = delete;
  ~Recycler() {
    for (Block* block : free_) {
      while (block) ::operator delete(std::exchange(block, block->next));
    }
  }

  static Recycler*& current() {
    thread_local Recycler* recycler = nullptr;
    return recycler;
  }

  void* take(std::size_t size) {
    Block*& first = free_[level(size)];
    return first ? std::exchange(first, first->next) : ::operator new(std::size_t{1} << level(size));
  }
  void give_back(void* block, std::size_t size) { free_[level(size)] = new (block) Block{free_[level(size)]}; }

 private:
  struct Block {
    Block* next;
  };

  /// No vector asks for half of all addresses.
  static std::size_t level(std::size_t size) { return std::bit_width(std::max(size, sizeof(Block)) - 1); }

  std::array<Block*, 64> free_{};
};

template <class T>
struct ScratchAllocator {
  using value_type = T;

  ScratchAllocator() = default;
  template <class U>
  ScratchAllocator(const ScratchAllocator<U>& other) : recycler(other.recycler) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(recycler ? recycler->take(count * sizeof(T)) : ::operator new(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) {
    recycler ? recycler->give_back(block, count * sizeof(T)) : ::operator delete(block);
  }
  /// A running kernel copies what was prepared outside any scope.
  ScratchAllocator select_on_container_copy_construction() const { return {}; }
  bool operator==(const ScratchAllocator&) const = default;

  Recycler* recycler = Recycler::current();
};

/// One that is made while a plan runs must not outlive its step.
template <class T>
using Scratch = std::vector<T, ScratchAllocator<T>>;

}  // namespace weft::inline v1::detail
