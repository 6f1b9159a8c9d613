// Plans the launches of products whose groups of rows only the GPU knows.
#pragma once

#include "exec/cuda/gemm.hpp"
#include "exec/cuda/hopper_launch.hpp"
#include "weft/exec/cuda/experts.hpp"

namespace weft::inline v1::detail::gpu {

/// Up to three products with the same groups of rows, for which one launch of the routing kernel writes the tiles.
class RoutedProducts {
 public:
  /// `forced`, if set, is used for every product that it supports. It must neither split k nor pair blocks.
  RoutedProducts(Program& program, std::byte* scratch, Arithmetic arithmetic, std::optional<Tiling> forced)
      : program_(program), scratch_(scratch), arithmetic_(arithmetic), forced_(forced) {}

  /// Takes an array from the program's scratch memory.
  template <class T>
  T* take(std::int64_t count) {
    const std::size_t offset = taken_;
    taken_ += aligned_size(count * sizeof(T));
    program_.reserve_scratch(taken_);
    return reinterpret_cast<T*>(scratch_ + offset);
  }

  /// Plans the next product, whose `ends` are not used. If there are `sources`, the product is for the gated kernel,
  /// which must support it.
  Status plan(const cuda::RoutedGemm& product, const std::int32_t* sources = nullptr);

  /// Appends the launch that writes the tiles of all planned products. `routing` must say where the groups come from.
  Status add_routing(Routing routing);

  /// Appends the launch of the product that was planned `index`th.
  void add_product(std::size_t index);

 private:
  struct Planned {
    GemmLaunch launch{};
    RoutedTiles routed{};
  };

  Program& program_;
  std::byte* scratch_;
  Arithmetic arithmetic_;
  std::optional<Tiling> forced_;
  std::size_t taken_ = 0;
  std::vector<Planned> planned_;
  std::vector<Tile> members_;
  std::int64_t most_tiles_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
