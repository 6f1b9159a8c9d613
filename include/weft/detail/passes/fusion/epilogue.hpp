// A fused op takes in what follows each member, through any reshapes: a product's bias, then an activation.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

struct Epilogue {
  /// The value that the member stands for.
  Value result;
  Value bias{};
  const fused::ActivationDef* activation = nullptr;
};

/// The only user of `value` that is no reshape, and the operand as which it gets it.
inline std::pair<Node, Value> user_after_reshapes(Value value) {
  for (std::size_t i = 0; i < max_view_steps && is_reshape(sole_user(value)); ++i) value = sole_user(value).result();
  return {sole_user(value), value};
}

/// The vector that `user` adds to each row of `rows`, if it is there before `member` and stays the same; else null.
inline Value added_bias(const Rewrite& rw, Node member, Node user, Value rows) {
  if (!user.is("aten.add.Tensor") || user.arg("alpha").number() != 1.0 || user.operand_count() != 2) return {};
  const Value bias = user.operand(user.operand(0) == rows ? 1 : 0);
  const Size width = member.result().size(-1);
  const bool fits = bias.is_tensor() && bias.sizes() == Sizes{width} && rows.size(-1) == width &&
                    bias.dtype() == rows.dtype() && bias.meta().device == rows.meta().device;
  return fits && (!bias.producer() || bias.producer().is_before(member)) && is_immutable(rw, bias) ? bias : Value();
}

class Epilogues : public std::vector<Epilogue> {
 public:
  /// `op` is the fused op that would take them, and `lacks_bias` tells the products that could take one.
  Epilogues(const Rewrite& rw, std::span<const Node> members, std::string_view op,
            const std::vector<bool>& lacks_bias = {}) {
    for (const Node member : members) push_back({member.result()});
    if (!rw.can_emit(op) || !can_wait(rw, members)) return;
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

  /// The argument `activations`: empty if there is none.
  Arg::List activations() const {
    Arg::List names;
    for (const Epilogue& each : *this)
      names.push_back(each.activation ? Arg(std::string(each.activation->name)) : Arg());
    if (std::ranges::all_of(names, &Arg::is_none)) names.clear();
    return names;
  }

  void replace_with(Rewrite& rw, const Values& results) const {
    for (std::size_t i = 0; i < size(); ++i)
      rw.replace((*this)[i].result, reshape_to(rw, results[i], (*this)[i].result.sizes()));
  }

 private:
  /// The fused op may stand where the last epilogue stood, so nothing may write its operands from here on.
  static bool can_wait(const Rewrite& rw, std::span<const Node> members) {
    for (const Node member : members) {
      for (std::size_t i = 0; i < member.operand_count(); ++i) {
        if (rw.storage().first_writer(member.operand(i), member)) return false;
      }
    }
    return !rw.storage().first_barrier(members[0]);
  }
};

}  // namespace weft::inline v1::passes::detail
