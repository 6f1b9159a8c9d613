// Holds the reads and writes of one storage that are still to come, as a sweep moves forward through a graph.
//
// The accesses are ordered by program point, which answers most queries in a step or two. Where many are pending, as
// when thousands of views are each updated, they are also indexed by the range of memory that they span. An access is
// entered once and dropped once, so a whole sweep is near-linear.
#pragma once

#include "weft/detail/ir/polynomial.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/passes/reinplace/liveness.hpp"

namespace weft::inline v1::detail {

/// One use of a tensor's memory, by a node or by a graph output.
struct MemoryAccess {
  enum class Kind : std::uint8_t {
    view_of_piece,  ///< Views a piece of a split. Autograd counts this as a use, though no element is accessed.
    read,
    write,
    overwrite,  ///< Replaces every element: the tensor is the destination of a `copy_` or of a mutation output.
  };

  ProgramPoint point = 0;
  /// The index of the tensor among the node's operands, or the index of the graph output.
  std::uint32_t index = 0;
  Kind kind = Kind::read;
  /// Whether the tensor is a piece of a split, or a view of such a piece.
  bool through_piece = false;
  /// Whether the access may extend to storage outside the tensor's own elements.
  bool is_unbounded = false;
  /// The last use of the node's results that may alias the storage at an unknown offset, or 0 if there is no such use.
  ProgramPoint last_alias_use = 0;
};

/// A set of accesses that can be searched by program point and by region of memory.
class PendingAccesses {
 public:
  /// Returns the tensor that an access uses.
  using OperandOf = FunctionRef<Value(const MemoryAccess&)>;
  using Visit = FunctionRef<Status(const MemoryAccess&)>;

  void add(const MemoryAccess& access, OperandOf operand_of) {
    by_point_.emplace(access.point, access);
    if (!by_range_.empty()) index(access, operand_of);
  }

  /// Drops the accesses before `now`, which must never decrease. Returns the latest `last_alias_use` of the dropped
  /// accesses.
  ProgramPoint advance(ProgramPoint now) {
    now_ = now;
    ProgramPoint last_alias_use = 0;
    for (; !by_point_.empty() && by_point_.begin()->first < now; by_point_.erase(by_point_.begin()))
      last_alias_use = std::max(last_alias_use, by_point_.begin()->second.last_alias_use);
    return last_alias_use;
  }

  /// Returns the point of the last pending access, or 0 if nothing is pending.
  ProgramPoint last() const { return by_point_.empty() ? 0 : by_point_.rbegin()->first; }

  /// Calls `visit` for every access up to and including `until` that may overlap `region`, and stops at the first
  /// error. A null `region` selects all accesses up to `until`. `visit` may also get accesses that do not overlap, and
  /// may get an access twice. Fails if there are too many accesses to check.
  Status for_each(const TensorMeta* region, ProgramPoint until, OperandOf operand_of, Visit visit) {
    WEFT_ASSIGN(bool is_done, scan_by_point(until, region ? few : many, visit));
    if (!is_done && region) {
      WEFT_ASSIGN(is_done, scan_by_range(range_of(*region), until, operand_of, visit));
      if (!is_done) {
        WEFT_ASSIGN(is_done, scan_by_point(until, many, visit));
      }
    }
    return is_done ? Status() : unsupported("too many later nodes use the target's storage to check them all");
  }

 private:
  static constexpr std::size_t few = 16, many = 1024;

  /// Returns a range of the storage, in bits, that covers the tensor for all values of its symbolic sizes.
  static Range range_of(const TensorMeta& meta) {
    if (!meta.layout || bit_width(meta.dtype) == 0) return {0, Range::no_max};
    return {std::max<std::int64_t>(first_bit(meta).range().min, 0),
            std::max<std::int64_t>(end_bit(meta).range().max, 0)};
  }

  /// Visits the accesses in program order. Returns false if the scan gave up after `limit` accesses.
  Result<bool> scan_by_point(ProgramPoint until, std::size_t limit, Visit visit) const {
    for (auto next = by_point_.begin(); next != by_point_.end() && next->first <= until; ++next) {
      if (limit-- == 0) return false;
      WEFT_TRY(visit(next->second));
    }
    return true;
  }

  /// Visits the accesses whose ranges may overlap `wanted`, and drops stale entries on the way. Returns false if the
  /// scan gave up after `many` accesses.
  Result<bool> scan_by_range(Range wanted, ProgramPoint until, OperandOf operand_of, Visit visit) {
    if (by_range_.empty()) {
      for (const auto& [point, access] : by_point_) index(access, operand_of);
    }
    std::size_t limit = many;
    for (auto& [level, ranges] : by_range_) {
      const std::int64_t longest = level < 63 ? std::int64_t{1} << level : Range::no_max;
      for (auto entry = ranges.lower_bound(wanted.min - longest); entry != ranges.end() && entry->first < wanted.max;) {
        if (entry->second.point < now_) {
          entry = ranges.erase(entry);
          continue;
        }
        if (limit-- == 0) return false;
        if (entry->second.point <= until) WEFT_TRY(visit(entry->second));
        ++entry;
      }
    }
    return true;
  }

  /// Enters the access in `by_range_`. Ranges of similar length share a level, so a search knows how far before its own
  /// start an overlapping range can begin.
  void index(const MemoryAccess& access, OperandOf operand_of) {
    const Range range = access.is_unbounded ? Range{0, Range::no_max} : range_of(operand_of(access).meta());
    const auto length = static_cast<std::uint64_t>(std::max<std::int64_t>(range.max - range.min, 0));
    by_range_[static_cast<int>(std::bit_width(length))].emplace(range.min, access);
  }

  ProgramPoint now_ = 0;
  std::multimap<ProgramPoint, MemoryAccess> by_point_;
  /// The accesses by the logarithm of their range's length, and then by its start. The index is built on first use.
  std::map<int, std::multimap<std::int64_t, MemoryAccess>> by_range_;
};

}  // namespace weft::inline v1::detail
