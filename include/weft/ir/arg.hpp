// The arguments of a call to an op. An argument that is a value of the graph is called an operand.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "weft/ir/handles.hpp"

namespace weft::inline v1 {

/// PyTorch's `torch.memory_format`: the order of strides that a call asks for in its result.
enum class MemoryFormat {
  contiguous,        ///< Row-major order.
  channels_last,     ///< NHWC order, for a tensor of rank 4.
  channels_last_3d,  ///< NDHWC order, for a tensor of rank 5.
  preserve,          ///< The order that the operand has.
};

/// An argument that weft stores and writes back, but does not interpret.
struct Foreign {
  std::string text;  ///< The argument, in the notation of the file or host that it came from.

  /// Compares the texts.
  bool operator==(const Foreign&) const = default;
};

/// A graph that a node owns. A subgraph is immutable, so that copies of the outer graph can share it.
using Subgraph = std::shared_ptr<const Graph>;

/// One argument of a call: none (Python's `None`), a value of the graph, a literal, a subgraph, or a list of arguments.
class Arg {
 public:
  /// The items of a list argument.
  using List = std::vector<Arg>;

  /// Makes the argument none.
  Arg() = default;
  /// Makes an operand. A null value becomes none, which is how a missing bias is passed.
  Arg(Value value);

  ///@{
  /// Makes a literal. Every integer type is stored as `std::int64_t`, and a C string as `std::string`.
  template <std::same_as<bool> Bool>
  Arg(Bool flag) : content_(flag) {}
  template <std::integral Int>
    requires(!std::same_as<Int, bool>)
  Arg(Int integer) : content_(static_cast<std::int64_t>(integer)) {}
  Arg(double real) : content_(real) {}
  Arg(std::string text) : content_(std::move(text)) {}
  Arg(const char* text) : content_(std::string(text)) {}
  Arg(DType dtype) : content_(dtype) {}
  Arg(Device device) : content_(std::move(device)) {}
  Arg(MemoryFormat format) : content_(format) {}
  Arg(Foreign foreign) : content_(std::move(foreign)) {}
  ///@}

  /// Makes a subgraph argument.
  Arg(Subgraph graph) : content_(std::move(graph)) {}
  /// For weft's own use: makes the placeholder that a graph stores in place of an operand.
  Arg(detail::Slot slot) : content_(slot) {}

  ///@{
  /// Makes a list, in which each item is converted to an `Arg`.
  Arg(List items) : content_(std::move(items)) {}
  template <class T>
  Arg(const std::vector<T>& items) : content_(List(items.begin(), items.end())) {}
  ///@}

  /// Makes a list, as in `Arg::list({2, rows})`. Braces alone would be ambiguous for a list with one item.
  static Arg list(std::initializer_list<Arg> items) { return List(items); }

  /// Whether the argument is none.
  bool is_none() const { return content_.index() == 0; }

  ///@{
  /// Returns the `T` that the argument holds, or null if the argument holds another type. `T` is `Value`, `bool`,
  /// `std::int64_t`, `double`, `std::string`, `DType`, `Device`, `MemoryFormat`, `Foreign`, `Subgraph` or `List`.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&content_);
  }
  template <class T>
  T* get() {
    return std::get_if<T>(&content_);
  }
  ///@}

  /// Returns the `T` that the argument holds, or `fallback` if the argument holds another type.
  template <class T>
  T value_or(const T& fallback) const {
    return get<T>() ? *get<T>() : fallback;
  }

  /// Converts a literal boolean, integer or float to a double. Returns `std::nullopt` for any other argument.
  std::optional<double> number() const;

  /// Returns the items of a list, or an empty list for any other argument.
  const List& items() const;

  ///@{
  /// Calls `visit` with each item of a list, in order and with nested lists flattened. If the argument is not a list,
  /// calls `visit` with the argument itself.
  template <class F>
  void for_each_leaf(const F& visit) const {
    if (!get<List>()) return visit(*this);
    for (const Arg& item : items()) item.for_each_leaf(visit);
  }
  template <class F>
  void for_each_leaf(const F& visit) {
    if (!get<List>()) return visit(*this);
    for (Arg& item : *get<List>()) item.for_each_leaf(visit);
  }
  ///@}

  /// Whether both arguments hold the same type and the same content, so 1 differs from 1.0. Floats compare by their
  /// bits: -0.0 differs from 0.0, and NaN equals itself. Subgraphs compare by address.
  bool operator==(const Arg& other) const;

  /// Returns a hash that is equal for equal arguments.
  std::size_t hash() const;

 private:
  std::variant<std::monostate, Value, bool, std::int64_t, double, std::string, DType, Device, MemoryFormat, Foreign,
               Subgraph, detail::Slot, List>
      content_;
};

/// An argument as a caller gives it: by position, or by name as in `{"dim", 1}`.
struct CallArg {
  /// Makes a positional argument.
  template <class T>
    requires std::is_constructible_v<Arg, T>
  CallArg(T&& positional) : value(std::forward<T>(positional)) {}
  /// Makes an argument for the parameter named `keyword`.
  CallArg(std::string keyword, Arg named) : name(std::move(keyword)), value(std::move(named)) {}

  std::string name;  ///< The name of the parameter, or empty for a positional argument.
  Arg value;         ///< The argument itself.
};

/// The arguments of one call, as a caller gives them. Parameters that have defaults may be left out.
using CallArgs = std::vector<CallArg>;

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/arg_impl.hpp"
#endif
