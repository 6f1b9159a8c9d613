// How ATen reads the arguments of a pointwise op. Both the reference and the tuned kernels follow these rules.
#pragma once

#include "exec/kernel/formulas.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {

/// A pointwise op is a function of its first four arguments, tensors or numbers, in the order of its schema.
struct PointwiseCall {
  struct Operand {
    /// Broadcast to the result.
    std::optional<View> view;
    Arg number;
    /// Whether the operand keeps f32 precision in half-precision arithmetic, instead of first being rounded to a half.
    bool keeps_f32 = false;
  };

  explicit PointwiseCall(const KernelCall& call);

  /// The ops that compute what a differently named op does, keyed like a `KernelTable`.
  static const std::map<std::string, std::string, std::less<>>& other_names();

  /// Returns the formula with which the tuned kernels of the CPU and the GPU compute the call, if there is one.
  std::optional<formulas::Formula> formula() const;
  /// Whether the formula is computed in i64. Booleans fit in f32, which takes half as much room.
  bool is_integer() const { return !is_floating(common) && common != DType::boolean; }

  bool is_remainder() const { return name == "remainder" || name == "fmod"; }

  /// Returns what ATen computes with in place of `element`, which belongs to operand `index`.
  template <class T>
  T converted(T element, std::size_t index) const {
    return rounded(element, std::is_floating_point_v<T> && operands[index].keeps_f32 ? DType::f32 : common);
  }

  /// Returns an operand that is not a tensor, as a double if `common` is floating and as an int64_t otherwise.
  template <class T>
  T number(std::size_t index) const {
    const Arg& given = operands[index].number;
    using Limits = std::numeric_limits<T>;
    // A none argument is an omitted bound of `clamp`, and becomes the lowest or the highest value.
    if (given.is_none()) {
      if constexpr (Limits::is_integer) return index == 1 ? Limits::min() : Limits::max();
      return index == 1 ? -Limits::infinity() : Limits::infinity();
    }
    return Limits::is_integer && name == "pow" ? number_as<T>(given) : converted(number_as<T>(given), index);
  }

  /// The op's short name. If the call has a string argument, a colon and that string follow, as in "gelu:tanh".
  std::string name;
  std::array<Operand, 4> operands{};
  View result;
  /// The dtype in which ATen would compute.
  DType common = DType::f32;
};

}  // namespace weft::inline v1::detail
