// A batch rule computes many independent calls of one op, which are called the members, with one larger call. The rule
// reads the members' operands from a `Batch`, and states the results through the same `Batch`:
//
//     // softsign(x_i) = softsign(stack(x))[i]
//     const auto build = [](Batch& batch) {
//       const Bundle x = batch.bundle(batch.operands("self"));
//       batch.result({batch.builder()("npu.softsign", {x.value}), x.axis});
//     };
//
// The rule holds only this algebra. weft finds the members, stacks and unbinds where it must, and decides whether the
// larger call pays.
#pragma once

#include "weft/ir/builder.hpp"

namespace weft::inline v1 {

/// One value for each member, all held in one tensor.
struct Bundle {
  /// The stack of the members' values or, if there is no `axis`, the one value that all members share.
  Value value{};
  /// The dimension of `value` that counts the members.
  std::optional<std::int64_t> axis{};

  /// Returns the rank of one member's value.
  std::int64_t rank() const { return value.rank() - (axis ? 1 : 0); }
  /// Returns the sizes of one member's value.
  Sizes sizes() const;
};

/// The members of one group, as a batch rule sees them.
///
/// The members call one op. Their tensor operands agree in shape, dtype and device, and their other arguments are
/// equal. At least one tensor operand is not shared. An error of the builder declines the group, so a rule need not
/// check each call.
class Batch {
 public:
  /// How the values of one operand are held before they are bundled.
  enum class Holding {
    shared,   ///< All members have the same value, or none has a value.
    stacked,  ///< The values are pieces of one tensor, so that their bundle is a view or a single gather.
    loose,    ///< The values have to be stacked.
  };

  /// Allows a batch to be destroyed through this interface.
  virtual ~Batch() = default;

  // Reading the members

  /// Returns the members, of which there are at least two.
  std::span<const Node> members() const { return members_; }
  /// Returns the first member, whose shapes and other arguments stand for those of all members.
  Node first() const { return members_[0]; }
  /// Returns the number of members.
  std::int64_t count() const { return std::ssize(members_); }
  ///@{
  /// Returns one operand of each member. The values are null if the members have no such operand.
  Values operands(std::string_view name) const;
  Values operands(std::size_t index) const;
  ///@}
  /// Says how `values` are held, and builds nothing.
  virtual Holding holding(const Values& values) const = 0;
  /// Whether `holding` is `Holding::shared`.
  bool is_shared(const Values& values) const { return holding(values) == Holding::shared; }
  /// Whether `value` is the same in every call, so that what is computed from it alone can be folded.
  virtual bool is_constant(Value value) const = 0;
  /// Whether a rule may round an intermediate result that the members' op keeps in higher precision. That is not so for
  /// 16-bit results which decide something discrete, such as an `argmax`.
  virtual bool may_round_twice() const = 0;
  /// Whether the gradients of the operands must be preserved.
  virtual bool keeps_gradients() const = 0;
  /// Whether the target computes a pointwise op within its neighbours, so that such an op costs next to nothing.
  virtual bool fuses_pointwise() const = 0;

  // Building

  /// Returns the builder of the new nodes.
  Builder& builder() const { return builder_; }
  /// Bundles `values`, which must have one shape, in the cheapest way. Loose values are stacked along `axis`.
  virtual Bundle bundle(const Values& values, std::int64_t axis = 0) = 0;
  /// Returns a view of `x` that counts the members along `axis`. A shared value is expanded.
  Value along(Bundle x, std::int64_t axis) const;
  /// Returns a tensor with the elements of `stack(values, axis)`.
  Value stacked(const Values& values, std::int64_t axis = 0) { return along(bundle(values, axis), axis); }
  /// Returns `x` as an operand of a pointwise call, whose result has the members along `axis` and has rank `rank` for
  /// each member. For example, with a rank of 2 and an axis of 0, n biases of shape [c] become [n, 1, c].
  Value broadcast(Bundle x, std::int64_t rank, std::int64_t axis) const;
  /// Reshapes each member's value to `sizes`. The members' axis moves only if the reshape merges across it.
  virtual Bundle reshape(Bundle x, const Sizes& sizes) = 0;
  /// Merges the dimensions of `x` from `from` to `to`, both included.
  virtual Value merge(Value x, std::int64_t from, std::int64_t to) = 0;
  /// Returns `x` if it is known to be contiguous, and otherwise a contiguous form of it.
  Value contiguous(Value x) const;
  /// Returns a constant `i64` vector of `numbers` on the device of `like`, with `ones` further dimensions of size 1.
  Value integers(const std::vector<std::int64_t>& numbers, Value like, std::int64_t ones = 0) const;
  /// Calls the members' op with `args`, and returns as many values as a member has results.
  Values call(const std::vector<Arg>& args) const;

  // Stating the outcome

  /// States the next result of all members. A rule may leave out the last results if nothing uses them.
  void result(Bundle value) { results_.push_back(value); }
  /// Returns the results that the rule has stated.
  const std::vector<Bundle>& results() const { return results_; }
  /// Leaves the members as they are, for the given reason.
  virtual void decline(Error reason) = 0;

 protected:
  /// Both arguments must outlive the batch.
  Batch(Builder& builder, std::span<const Node> members) : builder_(builder), members_(members) {}

 private:
  Builder& builder_;
  std::span<const Node> members_;
  std::vector<Bundle> results_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/batch_impl.hpp"
#endif
