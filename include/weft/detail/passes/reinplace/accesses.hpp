// Who is still to touch each origin of `StorageAnalysis`, as a sweep moves forward through a graph.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "weft/detail/passes/reinplace/pending_accesses.hpp"

namespace weft::inline v1::detail {

/// The touches of one origin.
class Traffic {
 public:
  void add(const Touch& touch, PendingTouches::OperandOf operand_of) {
    if (touch.moment < now_) {
      lingers_ = std::max(lingers_, touch.lingers);
      return;
    }
    if (touch.through_piece) piece_uses_.insert(touch.moment);
    if (touch.kind == Touch::Kind::look) return;
    if (touch.kind == Touch::Kind::overwrite) overwrites_.emplace(touch.moment, touch);
    if (touch.kind != Touch::Kind::read) writes_.add(touch, operand_of);
    all_.add(touch, operand_of);
  }

  /// Forgets what came before `now`, which never decreases.
  void advance(Moment now) {
    now_ = now;
    lingers_ = std::max(lingers_, all_.advance(now));
    writes_.advance(now);
    overwrites_.erase(overwrites_.begin(), overwrites_.upper_bound(now));
    piece_uses_.erase(piece_uses_.begin(), piece_uses_.upper_bound(now));
  }

  PendingTouches& all() { return all_; }
  PendingTouches& writes() { return writes_; }

  /// The last use through a view at no known place that has been made by now.
  Moment lingers() const { return lingers_; }
  /// 0 if there is none.
  Moment next_piece_use() const { return piece_uses_.empty() ? 0 : *piece_uses_.begin(); }

  /// One that `fits`, among the next few and the last few; the earliest of those.
  const Touch* find_overwrite(FunctionRef<bool(const Touch&)> fits) const {
    constexpr std::size_t tried = 32;
    auto next = overwrites_.begin();
    for (std::size_t i = 0; i < 2 * tried && next != overwrites_.end(); ++i, ++next) {
      if (i == tried && overwrites_.size() > 2 * tried) next = std::prev(overwrites_.end(), tried);
      if (fits(next->second)) return &next->second;
    }
    return nullptr;
  }

 private:
  Moment now_ = 0, lingers_ = 0;
  PendingTouches all_, writes_;
  std::multimap<Moment, Touch> overwrites_;
  std::set<Moment> piece_uses_;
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
  Traffic& traffic(Value value, Moment now) {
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
  void add(Traffic& traffic, const std::vector<Touch>& touches) const {
    for (const Touch& touch : touches) traffic.add(touch, [&](const Touch& each) { return operand_of(each); });
  }

  /// Through `root` and all that surely views it.
  std::vector<Touch> touches_of(Value root) {
    std::vector<Touch> touches;
    ++walk_;
    for (Values pending{root}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      value.for_each_use([&](const Use& use) {
        if (use.access == Access::metadata) return;
        if (const std::optional<Touch> touch = use.user ? touch_by_node(value, use) : touch_by_output(value, use))
          touches.push_back(*touch);
        if (use.user && liveness_.may_make_views(use.user)) add_views(use.user, value, pending);
      });
    }
    return touches;
  }

  Value operand_of(const Touch& touch) const {
    if (const Node node = liveness_.node_at(touch.moment)) return node.operand(touch.index);
    const Output output = graph_.output(touch.index);
    return touch.kind == Touch::Kind::overwrite ? output.target : *output.value.get<Value>();
  }

  /// What an overwrite copies.
  Value source_of(const Touch& overwrite) const {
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

  std::optional<Touch> touch_by_node(Value value, const Use& use) const {
    const Liveness::Reach& vague = liveness_.vague_reach(use.user);
    Touch touch{liveness_.moment(use.user), static_cast<std::uint32_t>(use.index), Touch::Kind::read,
                is_from_piece(value),       reaches_beyond_operands(use.user),     vague.last_use};
    if (use.access == Access::write || vague.last_write > 0) {
      touch.kind = use.index == 0 && use.user.is("aten.copy_") ? Touch::Kind::overwrite : Touch::Kind::write;
    } else if (is_pure_view(use.user) && vague.last_use == 0) {
      if (!touch.through_piece) return std::nullopt;
      touch.kind = Touch::Kind::look;
    }
    return touch;
  }

  std::optional<Touch> touch_by_output(Value value, const Use& use) const {
    const auto index = static_cast<std::uint32_t>(use.index);
    if (liveness_.seen_outputs()[index]) return Touch{liveness_.end(), index, Touch::Kind::read, is_from_piece(value)};
    if (!graph_.output(index).target) return std::nullopt;
    const Touch::Kind kind = use.access == Access::write ? Touch::Kind::overwrite : Touch::Kind::read;
    return Touch{liveness_.write_backs(), index, kind, is_from_piece(value)};
  }

  const Graph& graph_;
  const StorageAnalysis& storage_;
  const Liveness& liveness_;
  std::multimap<ValueId, Value> tied_;
  std::unordered_map<std::uint32_t, Traffic> traffic_;
  SideTable<ValueId, View> views_;
  std::uint32_t walk_ = 0;
};

}  // namespace weft::inline v1::detail
