// Who is still to touch each origin of `StorageAnalysis`, as a sweep moves forward through a graph.
#pragma once

#include "weft/detail/passes/reinplace/pending_accesses.hpp"

namespace weft::inline v1::detail {

/// The touches of one origin.
class OriginAccesses {
 public:
  void add(const MemoryAccess& touch, PendingAccesses::OperandOf operand_of) {
    if (touch.moment < now_) {
      last_alias_use_ = std::max(last_alias_use_, touch.last_alias_use);
      return;
    }
    if (touch.through_piece) piece_uses_.insert(touch.moment);
    if (touch.kind == MemoryAccess::Kind::look) return;
    if (touch.kind == MemoryAccess::Kind::overwrite) overwrites_.emplace(touch.moment, touch);
    if (touch.kind != MemoryAccess::Kind::read) writes_.add(touch, operand_of);
    all_.add(touch, operand_of);
  }

  /// Forgets what came before `now`, which never decreases.
  void advance(ProgramPoint now) {
    now_ = now;
    last_alias_use_ = std::max(last_alias_use_, all_.advance(now));
    writes_.advance(now);
    overwrites_.erase(overwrites_.begin(), overwrites_.upper_bound(now));
    piece_uses_.erase(piece_uses_.begin(), piece_uses_.upper_bound(now));
  }

  PendingAccesses& all() { return all_; }
  PendingAccesses& writes() { return writes_; }

  /// The last use through a view at no known place that has been made by now.
  ProgramPoint last_alias_use() const { return last_alias_use_; }
  /// 0 if there is none.
  ProgramPoint next_piece_use() const { return piece_uses_.empty() ? 0 : *piece_uses_.begin(); }

  /// One that `fits`, among the next few and the last few; the earliest of those.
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

class Accesses {
 public:
  /// All three must outlive this.
  Accesses(const Graph& graph, const StorageAnalysis& storage, const Liveness& liveness)
      : graph_(graph), storage_(storage), liveness_(liveness) {
    for (const Value input : graph.inputs()) {
      if (storage.origin_of(input) != input.id()) tied_.emplace(storage.origin_of(input), input);
    }
  }

  /// That of the value's origin, from `now` on.
  OriginAccesses& traffic(Value value, ProgramPoint now) {
    const ValueId origin = storage_.origin_of(value);
    const auto [entry, is_new] = traffic_.try_emplace(origin.index);
    entry->second.advance(now);
    if (!is_new) return entry->second;
    add(entry->second, touches_of(graph_[origin]));
    for (auto [tied, end] = tied_.equal_range(origin); tied != end; ++tied)
      add(entry->second, touches_of(tied->second));
    entry->second.advance(now);
    return entry->second;
  }

  /// Once the users of a value have moved to another origin, they are added to that one's traffic.
  void add(OriginAccesses& traffic, const std::vector<MemoryAccess>& touches) const {
    for (const MemoryAccess& touch : touches)
      traffic.add(touch, [&](const MemoryAccess& each) { return operand_of(each); });
  }

  /// Through `root` and all that surely views it.
  std::vector<MemoryAccess> touches_of(Value root) {
    std::vector<MemoryAccess> touches;
    ++walk_;
    for (Values pending{root}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      value.for_each_use([&](const Use& use) {
        if (use.access == Access::metadata) return;
        if (const std::optional<MemoryAccess> touch =
                use.user ? touch_by_node(value, use) : touch_by_output(value, use))
          touches.push_back(*touch);
        if (use.user && liveness_.may_make_views(use.user)) add_views(use.user, value, pending);
      });
    }
    return touches;
  }

  Value operand_of(const MemoryAccess& touch) const {
    if (const Node node = liveness_.node_at(touch.moment)) return node.operand(touch.index);
    const Output output = graph_.output(touch.index);
    return touch.kind == MemoryAccess::Kind::overwrite ? output.target : *output.value.get<Value>();
  }

  /// What an overwrite copies.
  Value source_of(const MemoryAccess& overwrite) const {
    const Node node = liveness_.node_at(overwrite.moment);
    return node ? node.operand(1) : *graph_.output(overwrite.index).value.get<Value>();
  }

  /// These two are for values of an origin whose traffic has been asked for.
  bool is_from_piece(Value value) const { return views_.get(value).from_piece; }
  bool is_detached(Value value) const { return views_.get(value).detached; }

 private:
  struct View {
    std::uint32_t walk = 0;
    bool from_piece = false, detached = false;
  };

  void add_views(Node user, Value base, Values& pending) {
    for (std::size_t i = 0; i < user.result_count(); ++i) {
      const Value view = user.result(i);
      if (view.base() != base || storage_.origin_of(view) == view.id() || views_.get(view).walk == walk_) continue;
      const View own{walk_, is_from_piece(base) || is_piece(view), is_detached(base) || !user.op().differentiable};
      views_[view] = own;
      pending.push_back(view);
    }
  }

  /// Whether the node can read storage outside its operands' elements: an unknown op that addresses storage can, and
  /// so can a scatter whose result is addressed later.
  bool reaches_beyond_operands(Node node) const {
    if (!node.op().is_known()) return node.layout_use() == LayoutUse::addresses;
    return copies_the_storage(node) && liveness_.reach(node.result()).addressed;
  }

  std::optional<MemoryAccess> touch_by_node(Value value, const Use& use) const {
    const Liveness::Reach& vague = liveness_.vague_reach(use.user);
    MemoryAccess touch{liveness_.moment(use.user), static_cast<std::uint32_t>(use.index), MemoryAccess::Kind::read,
                       is_from_piece(value),       reaches_beyond_operands(use.user),     vague.last_use};
    if (use.access == Access::write || vague.last_write > 0) {
      touch.kind =
          use.index == 0 && is_copy_in_place(use.user) ? MemoryAccess::Kind::overwrite : MemoryAccess::Kind::write;
    } else if (is_pure_view(use.user) && vague.last_use == 0) {
      if (!touch.through_piece) return std::nullopt;
      touch.kind = MemoryAccess::Kind::look;
    }
    return touch;
  }

  std::optional<MemoryAccess> touch_by_output(Value value, const Use& use) const {
    const auto index = static_cast<std::uint32_t>(use.index);
    if (liveness_.seen_outputs()[index])
      return MemoryAccess{liveness_.end(), index, MemoryAccess::Kind::read, is_from_piece(value)};
    if (!graph_.output(index).target) return std::nullopt;
    const MemoryAccess::Kind kind =
        use.access == Access::write ? MemoryAccess::Kind::overwrite : MemoryAccess::Kind::read;
    return MemoryAccess{liveness_.write_backs(), index, kind, is_from_piece(value)};
  }

  const Graph& graph_;
  const StorageAnalysis& storage_;
  const Liveness& liveness_;
  std::multimap<ValueId, Value> tied_;
  std::unordered_map<std::uint32_t, OriginAccesses> traffic_;
  SideTable<ValueId, View> views_;
  std::uint32_t walk_ = 0;
};

}  // namespace weft::inline v1::detail
