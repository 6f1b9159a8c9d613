// Reports the errors that only a running kernel can find, such as an index that is out of range.
#pragma once

#include "exec/cuda/loop.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail::gpu {

/// Returns flags in host memory that every GPU can write. They are never freed, because a host's CUDA graph may be
/// replayed after the executor that made its launches has gone.
Result<Faults*> make_faults();

/// Returns the error that a finished kernel has flagged, if any, and clears its flag. `faults` may be null.
Status take_fault(Faults* faults);

}  // namespace weft::inline v1::detail::gpu
