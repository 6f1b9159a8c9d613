// Tracks the reads and writes of each origin that are still to come, as a sweep moves forward through a graph.
//
// An origin, as `StorageAnalysis` defines it, is the input or result of which a value surely is a view.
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

  /// Returns the tensor that the access reads or writes.
  Value tensor(const Liveness& liveness) const {
    if (const Node node = liveness.node_at(point)) return node.operand(index);
    const Output output = liveness.graph().output(index);
    return kind == Kind::overwrite ? output.target : *output.value.get<Value>();
  }

  /// Returns the tensor that an overwrite copies from.
  Value source(const Liveness& liveness) const {
    const Node node = liveness.node_at(point);
    return node ? node.operand(1) : *liveness.graph().output(index).value.get<Value>();
  }
};

/// A set of accesses that can be searched by program point and by region of memory.
class PendingAccesses {
 public:
  using Visit = FunctionRef<Status(const MemoryAccess&)>;

  explicit PendingAccesses(const Liveness& liveness) : liveness_(liveness) {}

  void add(const MemoryAccess& access) {
    by_point_.emplace(access.point, access);
    if (!by_range_.empty()) index(access);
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
  Status for_each(const TensorMeta* region, ProgramPoint until, Visit visit) {
    WEFT_ASSIGN(bool is_done, scan_by_point(until, region ? few : many, visit));
    if (!is_done && region) {
      WEFT_ASSIGN(is_done, scan_by_range(range_of(*region), until, visit));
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
  Result<bool> scan_by_range(Range wanted, ProgramPoint until, Visit visit) {
    if (by_range_.empty()) {
      for (const auto& [point, access] : by_point_) index(access);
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
  void index(const MemoryAccess& access) {
    const Range range = access.is_unbounded ? Range{0, Range::no_max} : range_of(access.tensor(liveness_).meta());
    const auto length = static_cast<std::uint64_t>(std::max<std::int64_t>(range.max - range.min, 0));
    by_range_[static_cast<int>(std::bit_width(length))].emplace(range.min, access);
  }

  const Liveness& liveness_;
  ProgramPoint now_ = 0;
  std::multimap<ProgramPoint, MemoryAccess> by_point_;
  /// The accesses by the logarithm of their range's length, and then by its start. The index is built on first use.
  std::map<int, std::multimap<std::int64_t, MemoryAccess>> by_range_;
};

/// The pending accesses of one origin and of all its views.
class OriginAccesses {
 public:
  explicit OriginAccesses(const Liveness& liveness) : all_(liveness), writes_(liveness) {}

  void add(const MemoryAccess& access) {
    if (access.point < now_) {
      last_alias_use_ = std::max(last_alias_use_, access.last_alias_use);
      return;
    }
    if (access.through_piece) piece_uses_.insert(access.point);
    if (access.kind == MemoryAccess::Kind::view_of_piece) return;
    if (access.kind == MemoryAccess::Kind::overwrite) overwrites_.emplace(access.point, access);
    if (access.kind != MemoryAccess::Kind::read) writes_.add(access);
    all_.add(access);
  }

  /// Drops the accesses before `now`, which must never decrease. Overwrites and uses of pieces at `now` are dropped
  /// too.
  void advance(ProgramPoint now) {
    now_ = now;
    last_alias_use_ = std::max(last_alias_use_, all_.advance(now));
    writes_.advance(now);
    overwrites_.erase(overwrites_.begin(), overwrites_.upper_bound(now));
    piece_uses_.erase(piece_uses_.begin(), piece_uses_.upper_bound(now));
  }

  PendingAccesses& all() { return all_; }
  PendingAccesses& writes() { return writes_; }

  /// Returns the last use of any value that was made before the current point, and that may alias the origin at an
  /// unknown offset.
  ProgramPoint last_alias_use() const { return last_alias_use_; }
  /// Returns the next point that uses a piece of a split of the origin, or 0 if there is no such point.
  ProgramPoint next_piece_use() const { return piece_uses_.empty() ? 0 : *piece_uses_.begin(); }

  /// Returns the earliest pending overwrite that satisfies `fits`, or null if the search finds none. To bound the time,
  /// the search tries only the next few overwrites and the last few.
  const MemoryAccess* find_overwrite(FunctionRef<bool(const MemoryAccess&)> fits) const {
    constexpr std::size_t tried = 32;
    auto next = overwrites_.begin();
    for (std::size_t i = 0; i < 2 * tried && next != overwrites_.end(); ++i, ++next) {
      if (i == tried && overwrites_.size() > 2 * tried) next = std::prev(overwrites_.end(), tried);
      if (fits(next->second)) return &next->second;
    }
    return nullptr;
  }

 private:
  ProgramPoint now_ = 0, last_alias_use_ = 0;
  PendingAccesses all_, writes_;
  std::multimap<ProgramPoint, MemoryAccess> overwrites_;
  std::set<ProgramPoint> piece_uses_;
};

/// The pending accesses of all origins. An origin's accesses are collected when they are first asked for.
class AccessTracker {
 public:
  /// Both arguments must outlive this object.
  AccessTracker(const Graph& graph, const StorageAnalysis& storage) : storage_(storage), liveness_(graph, storage) {
    for (const Value input : graph.inputs()) {
      if (storage.origin_of(input) != input.id()) tied_.emplace(storage.origin_of(input), input);
    }
  }

  const Liveness& liveness() const { return liveness_; }

  /// Returns the accesses of the value's origin from `now` on.
  OriginAccesses& of_origin(Value value, ProgramPoint now) {
    const ValueId origin = storage_.origin_of(value);
    const auto [entry, is_new] = by_origin_.try_emplace(origin.index, liveness_);
    entry->second.advance(now);
    if (!is_new) return entry->second;
    for (const MemoryAccess& access : collect(liveness_.graph()[origin])) entry->second.add(access);
    for (auto [tied, end] = tied_.equal_range(origin); tied != end; ++tied) {
      for (const MemoryAccess& access : collect(tied->second)) entry->second.add(access);
    }
    entry->second.advance(now);
    return entry->second;
  }

  /// Returns the accesses of `root` and of every value that surely is a view of `root`.
  std::vector<MemoryAccess> collect(Value root) {
    std::vector<MemoryAccess> accesses;
    ++walk_;
    for (Values pending{root}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      value.for_each_use([&](const Use& use) {
        if (use.access == Access::metadata) return;
        if (const std::optional<MemoryAccess> access =
                use.user ? access_by_node(value, use) : access_by_output(value, use))
          accesses.push_back(*access);
        if (use.user && liveness_.may_make_views(use.user)) add_views(use.user, value, pending);
      });
    }
    return accesses;
  }

  /// Whether the chain of views from the value's origin to the value includes a piece of a split. `of_origin` must have
  /// been called for that origin.
  bool is_from_piece(Value value) const { return views_.get(value).from_piece; }
  /// Whether the chain of views from the value's origin to the value includes an op that stops gradients, such as
  /// `detach`. `of_origin` must have been called for that origin.
  bool is_detached(Value value) const { return views_.get(value).detached; }

 private:
  struct View {
    /// The call of `collect` that last visited the view, so that no call visits a view twice.
    std::uint32_t walk = 0;
    bool from_piece = false, detached = false;
  };

  /// Appends to `pending` the results of `user` that surely are views of `base`.
  void add_views(Node user, Value base, Values& pending) {
    for (std::size_t i = 0; i < user.result_count(); ++i) {
      const Value view = user.result(i);
      if (view.base() != base || storage_.origin_of(view) == view.id() || views_.get(view).walk == walk_) continue;
      const View info{walk_, is_from_piece(base) || is_piece(view), is_detached(base) || !user.op().differentiable};
      views_[view] = info;
      pending.push_back(view);
    }
  }

  /// Whether the node can read storage outside its operands' elements. An unknown op that addresses storage can, and so
  /// can a scatter whose result is addressed later.
  bool reads_beyond_operands(Node node) const {
    if (!node.op().is_known()) return node.layout_use() == LayoutUse::addresses;
    return copies_the_storage(node) && liveness_.usage(node.result()).addressed;
  }

  /// Classifies a node's use of `value`. A write through a result that may alias `value` counts as a write by the node.
  /// Returns nothing if the node only takes a view, unless `value` comes from a piece of a split.
  std::optional<MemoryAccess> access_by_node(Value value, const Use& use) const {
    const Liveness::Usage& aliases = liveness_.alias_usage(use.user);
    MemoryAccess access{liveness_.point_of(use.user), static_cast<std::uint32_t>(use.index), MemoryAccess::Kind::read,
                        is_from_piece(value),         reads_beyond_operands(use.user),       aliases.last_use};
    if (use.access == Access::write || aliases.last_write > 0) {
      access.kind =
          use.index == 0 && is_copy_in_place(use.user) ? MemoryAccess::Kind::overwrite : MemoryAccess::Kind::write;
    } else if (is_pure_view(use.user) && aliases.last_use == 0) {
      if (!access.through_piece) return std::nullopt;
      access.kind = MemoryAccess::Kind::view_of_piece;
    }
    return access;
  }

  std::optional<MemoryAccess> access_by_output(Value value, const Use& use) const {
    const auto index = static_cast<std::uint32_t>(use.index);
    if (liveness_.observed_outputs()[index])
      return MemoryAccess{liveness_.end(), index, MemoryAccess::Kind::read, is_from_piece(value)};
    if (!liveness_.graph().output(index).target) return std::nullopt;
    const MemoryAccess::Kind kind =
        use.access == Access::write ? MemoryAccess::Kind::overwrite : MemoryAccess::Kind::read;
    return MemoryAccess{liveness_.write_back_point(), index, kind, is_from_piece(value)};
  }

  const StorageAnalysis& storage_;
  const Liveness liveness_;
  /// For each origin, the other graph inputs that share its storage.
  std::multimap<ValueId, Value> tied_;
  std::unordered_map<std::uint32_t, OriginAccesses> by_origin_;
  SideTable<ValueId, View> views_;
  std::uint32_t walk_ = 0;
};

}  // namespace weft::inline v1::detail
