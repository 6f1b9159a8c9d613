// The touches of one storage that are still to come, as a sweep moves forward through a graph.
//
// They lie in the order of their moments, which answers most questions in a step or two. Where many are pending, as
// when thousands of views are each updated, they are also indexed by the range of bytes that they span. A touch is
// entered once and dropped once, so a whole sweep is near-linear.
#pragma once

#include "weft/detail/ir/polynomial.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/passes/reinplace/liveness.hpp"

namespace weft::inline v1::detail {

struct MemoryAccess {
  enum class Kind : std::uint8_t {
    look,  ///< Makes a view of a piece, which autograd minds.
    read,
    write,
    overwrite,  ///< The destination of a `copy_` or of a write-back.
  };

  ProgramPoint moment = 0;
  /// Among the node's operands, or the graph's outputs.
  std::uint32_t index = 0;
  Kind kind = Kind::read;
  bool through_piece = false;
  /// It may reach beyond the operand's own elements.
  bool is_unbounded = false;
  /// Until when the storage is then used, through results that view it at no known place.
  ProgramPoint last_alias_use = 0;
};

class PendingAccesses {
 public:
  using OperandOf = FunctionRef<Value(const MemoryAccess&)>;
  using Visit = FunctionRef<Status(const MemoryAccess&)>;

  void add(const MemoryAccess& touch, OperandOf operand_of) {
    by_moment_.emplace(touch.moment, touch);
    if (!by_range_.empty()) index(touch, operand_of);
  }

  /// Forgets what came before `now`, which never decreases. Returns how long the longest of those last_alias_use.
  ProgramPoint advance(ProgramPoint now) {
    now_ = now;
    ProgramPoint last_alias_use = 0;
    for (; !by_moment_.empty() && by_moment_.begin()->first < now; by_moment_.erase(by_moment_.begin()))
      last_alias_use = std::max(last_alias_use, by_moment_.begin()->second.last_alias_use);
    return last_alias_use;
  }

  /// 0 if there is none.
  ProgramPoint last() const { return by_moment_.empty() ? 0 : by_moment_.rbegin()->first; }

  /// Shows `visit` at least the touches up to `until` that may overlap `region`, some maybe twice, and stops at its
  /// first error. Without a region that is all of them. Too many to look through are an error too.
  Status for_each(const TensorMeta* region, ProgramPoint until, OperandOf operand_of, Visit visit) {
    WEFT_ASSIGN(bool is_done, scan_by_moment(until, region ? few : many, visit));
    if (!is_done && region) {
      WEFT_ASSIGN(is_done, scan_by_range(range_of(*region), until, operand_of, visit));
      if (!is_done) {
        WEFT_ASSIGN(is_done, scan_by_moment(until, many, visit));
      }
    }
    return is_done ? Status() : unsupported("too many later nodes use its storage to check them all");
  }

 private:
  static constexpr std::size_t few = 16, many = 1024;

  /// In bits, whatever the symbols turn out to be.
  static Range range_of(const TensorMeta& meta) {
    if (!meta.layout || bit_width(meta.dtype) == 0) return {0, Range::no_max};
    return {std::max<std::int64_t>(first_bit(meta).range().min, 0),
            std::max<std::int64_t>(end_bit(meta).range().max, 0)};
  }

  /// Each scan tells whether it reached its end.
  Result<bool> scan_by_moment(ProgramPoint until, std::size_t limit, Visit visit) const {
    for (auto next = by_moment_.begin(); next != by_moment_.end() && next->first <= until; ++next) {
      if (limit-- == 0) return false;
      WEFT_TRY(visit(next->second));
    }
    return true;
  }

  Result<bool> scan_by_range(Range wanted, ProgramPoint until, OperandOf operand_of, Visit visit) {
    if (by_range_.empty()) {
      for (const auto& [moment, touch] : by_moment_) index(touch, operand_of);
    }
    std::size_t limit = many;
    for (auto& [level, ranges] : by_range_) {
      const std::int64_t longest = level < 63 ? std::int64_t{1} << level : Range::no_max;
      for (auto entry = ranges.lower_bound(wanted.min - longest); entry != ranges.end() && entry->first < wanted.max;) {
        if (entry->second.moment < now_) {
          entry = ranges.erase(entry);
          continue;
        }
        if (limit-- == 0) return false;
        if (entry->second.moment <= until) WEFT_TRY(visit(entry->second));
        ++entry;
      }
    }
    return true;
  }

  /// Ranges of like length lie together, so a search knows how far before its own start it has to begin.
  void index(const MemoryAccess& touch, OperandOf operand_of) {
    const Range range = touch.is_unbounded ? Range{0, Range::no_max} : range_of(operand_of(touch).meta());
    const auto length = static_cast<std::uint64_t>(std::max<std::int64_t>(range.max - range.min, 0));
    by_range_[static_cast<int>(std::bit_width(length))].emplace(range.min, touch);
  }

  ProgramPoint now_ = 0;
  std::multimap<ProgramPoint, MemoryAccess> by_moment_;
  /// By the logarithm of the length, then by the start. Empty until it is first needed.
  std::map<int, std::multimap<std::int64_t, MemoryAccess>> by_range_;
};

}  // namespace weft::inline v1::detail
