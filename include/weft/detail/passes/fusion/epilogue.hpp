// Finds the epilogues of a fusion's members. An epilogue is the work after a member that the fused op can do as well:
// first the addition of a bias, if the member is a matrix product, and then an activation. Reshapes may lie in between.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// The epilogue of one member. `bias` and `activation` are null if the epilogue lacks that step.
struct Epilogue {
  /// The value that the fused op's result replaces: the last result of the epilogue, or else the member's own result.
  Value result;
  Value bias{};
  const fused::ActivationDef* activation = nullptr;
};

/// Follows `value` through reshapes that are the only user of their operand. Returns the only user of the last value,
/// or null if there is no single user, together with that last value.
inline std::pair<Node, Value> user_after_reshapes(Value value) {
  for (std::size_t i = 0; i < max_view_steps && is_reshape(sole_user(value)); ++i) value = sole_user(value).result();
  return {sole_user(value), value};
}

/// Returns the vector that `user` adds to each row of `rows`, or null if `user` is not such an addition. The vector
/// must be as long as a result row of `member`, be defined before `member`, and never change.
inline Value added_bias(const Rewrite& rw, Node member, Node user, Value rows) {
  if (!user.is("aten.add.Tensor") || user.arg("alpha").number() != 1.0 || user.operand_count() != 2) return {};
  const Value bias = user.operand(user.operand(0) == rows ? 1 : 0);
  const Size width = member.result().size(-1);
  const bool fits = bias.is_tensor() && bias.sizes() == Sizes{width} && rows.size(-1) == width &&
                    bias.dtype() == rows.dtype() && bias.meta().device == rows.meta().device;
  return fits && (!bias.producer() || bias.producer().is_before(member)) && is_immutable(rw, bias) ? bias : Value();
}

/// The epilogues of a group, one for each member.
class Epilogues : public std::vector<Epilogue> {
 public:
  /// Finds the epilogues that the fused op `op` could apply. All of them are empty if the target lacks that op. For
  /// matrix products, `lacks_bias` says which members have no bias yet, and so can absorb the addition of one.
  Epilogues(const Rewrite& rw, std::span<const Node> members, std::string_view op,
            const std::vector<bool>& lacks_bias = {}) {
    for (const Node member : members) push_back({member.result()});
    if (!rw.can_emit(op) || !can_run_later(rw, members)) return;
    for (std::size_t i = 0; i < members.size(); ++i) {
      Epilogue& epilogue = (*this)[i];
      const auto can_take = [&](Node user) {
        return user && user.result_count() == 1 && user.result().is_tensor() && is_floating(epilogue.result.dtype()) &&
               can_express_sizes(user.result().sizes(), members[i].result().sizes());
      };
      if (const auto [user, rows] = user_after_reshapes(epilogue.result);
          can_take(user) && !lacks_bias.empty() && lacks_bias[i]) {
        epilogue.bias = added_bias(rw, members[0], user, rows);
        if (epilogue.bias) epilogue.result = user.result();
      }
      if (const Node user = user_after_reshapes(epilogue.result).first; can_take(user)) {
        epilogue.activation = fused::activation_of(user);
        if (epilogue.activation) epilogue.result = user.result();
      }
    }
  }

  /// Returns the fused op's argument `activations`, which is an empty list if no member has an activation.
  Arg::List activations() const {
    Arg::List names;
    for (const Epilogue& each : *this)
      names.push_back(each.activation ? Arg(std::string(each.activation->name)) : Arg());
    if (std::ranges::all_of(names, &Arg::is_none)) names.clear();
    return names;
  }

  /// Replaces the result of each epilogue with the corresponding one of the fused op's `results`, reshaped as needed.
  void replace_with(Rewrite& rw, const Values& results) const {
    for (std::size_t i = 0; i < size(); ++i)
      rw.replace((*this)[i].result, reshape_to(rw, results[i], (*this)[i].result.sizes()));
  }

 private:
  /// Returns whether the members could run later than they do, as they must if the fused op is placed at the last
  /// epilogue. No write to a member's operands may follow that member, and no barrier may follow the first member.
  static bool can_run_later(const Rewrite& rw, std::span<const Node> members) {
    for (const Node member : members) {
      for (std::size_t i = 0; i < member.operand_count(); ++i) {
        if (rw.storage().first_writer(member.operand(i), member)) return false;
      }
    }
    return !rw.storage().first_barrier(members[0]);
  }
};

}  // namespace weft::inline v1::passes::detail
