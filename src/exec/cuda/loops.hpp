// Loops as the host builds them, before they are joined into chains and cut into tiles.
#pragma once

#include <optional>

#include "exec/cuda/loop.hpp"
#include "exec/cuda/program.hpp"
#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail::gpu {

/// The kernel counts a loop's elements in 32 bits, and needs room to round up.
inline constexpr std::int64_t most_loop_elements = (std::int64_t{1} << 32) - (1 << 16);

struct Loop {
  /// Appends launches, once the views have their addresses. `scratch` is the address of the program's scratch memory.
  using OwnLaunches = std::function<Status(Program& program, std::byte* scratch, Faults* faults)>;

  LoopArguments arguments{};
  /// Every view begins with the loop's `rank` dimensions, and may go on with dimensions that indices select in.
  std::array<std::optional<View>, loop_views> views{};
  std::int64_t rank = 0;
  /// How many of the last of those dimensions a line or a product combines. A tile never cuts them.
  std::int64_t combined = 0;
  /// Whether the combined dimensions have no elements. They then have size 1, and the views along them are absent.
  bool combines_nothing = false;
  /// If set, this function computes the result instead of the chain kernel, and the views only say what it touches.
  OwnLaunches own_launches{};
  /// Whether those launches may set one of the `Faults`.
  bool can_fault = false;

  const View& result() const { return *views[0]; }
  bool is_product() const { return arguments.kind == LoopKind::product && !own_launches; }
  std::vector<View*> present_views();
};

/// Returns a loop that treats all elements alike. The views have been broadcast to the loop's `rank` dimensions.
Result<Loop> elementwise_loop(Loop loop);

/// Returns a map, whose operands are broadcast to the result.
Result<Loop> map_loop(LoopArguments arguments, const View& result, std::span<const std::optional<View>> operands);

/// Returns a loop over the lines along the dimensions `combined`. The views have been broadcast as above.
Result<Loop> line_loop(Loop loop, const Extents& combined);

Loop product_loop(const Product& product, Arithmetic arithmetic, cpu::Activation activation);

/// Merges the batch dimensions and the rows of a product as far as the strides allow.
void merge_batch(Loop& product);

/// Whether the chain kernel can run the loop. Otherwise the loop is a very large product, or has its own launches.
bool fits_chain(const Loop& loop);

}  // namespace weft::inline v1::detail::gpu
