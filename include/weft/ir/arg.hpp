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

enum class MemoryFormat { contiguous, channels_last, channels_last_3d, preserve };

/// An argument in its source's notation, which weft carries but does not read.
struct Foreign {
  std::string text;

  bool operator==(const Foreign&) const = default;
};

/// A graph that a node owns. It is immutable, so that copies of the outer graph can share it.
using Subgraph = std::shared_ptr<const Graph>;

/// One argument of a call: none, a value of the graph, a literal, a subgraph, or a list of arguments.
class Arg {
 public:
  using List = std::vector<Arg>;

  Arg() = default;
  /// A null value is none, as for a missing bias.
  Arg(Value value);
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
  Arg(Subgraph graph) : content_(std::move(graph)) {}
  Arg(detail::Slot slot) : content_(slot) {}
  Arg(List items) : content_(std::move(items)) {}
  template <class T>
  Arg(const std::vector<T>& items) : content_(List(items.begin(), items.end())) {}

  /// `Arg::list({2, rows})`. Braces alone would be ambiguous for a list of one.
  static Arg list(std::initializer_list<Arg> items) { return List(items); }

  bool is_none() const { return content_.index() == 0; }

  /// Null unless the argument is a `T`: Value, bool, int64_t, double, std::string, List, ...
  template <class T>
  const T* get() const {
    return std::get_if<T>(&content_);
  }
  template <class T>
  T* get() {
    return std::get_if<T>(&content_);
  }

  /// The argument as a `T`, or `fallback` if it is something else.
  template <class T>
  T value_or(const T& fallback) const {
    return get<T>() ? *get<T>() : fallback;
  }

  /// A literal bool, integer or float, as a double.
  std::optional<double> number() const;

  /// The items of a list; none for any other argument.
  const List& items() const;

  /// Calls `visit` with every argument in this one that is not a list.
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

  /// Floats compare by their bits: -0.0 is not 0.0, and NaN equals itself.
  bool operator==(const Arg& other) const;

  std::size_t hash() const;

 private:
  std::uint64_t bits() const;

  std::variant<std::monostate, Value, bool, std::int64_t, double, std::string, DType, Device, MemoryFormat, Foreign,
               Subgraph, detail::Slot, List>
      content_;
};

/// An argument as a caller gives it: by position, or as `{"dim", 1}` by name.
struct CallArg {
  template <class T>
    requires std::is_constructible_v<Arg, T>
  CallArg(T&& positional) : value(std::forward<T>(positional)) {}
  CallArg(std::string keyword, Arg named) : name(std::move(keyword)), value(std::move(named)) {}

  std::string name;
  Arg value;
};

using CallArgs = std::vector<CallArg>;

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/arg_impl.hpp"
#endif
