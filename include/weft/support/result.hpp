// Errors are values: nothing in weft throws, prints or aborts on bad input. A function that can fail returns a `Result`
// or a `Status`, and `WEFT_TRY` and `WEFT_ASSIGN` pass an error on to the caller.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "weft/detail/support/format.hpp"

namespace weft::inline v1 {

/// The reason why an operation failed.
struct Error {
  /// The class of a failure, for callers that react to each class differently.
  enum class Kind {
    invalid,        ///< The input is wrong.
    unsupported,    ///< The input may be right, but weft cannot check it or cannot handle it.
    out_of_memory,  ///< Memory ran out. The call may succeed where more memory is available.
  };

  std::string message;        ///< A description for the user.
  Kind kind = Kind::invalid;  ///< The class of the failure.

  /// Returns a copy of this error that says where the error arose, in the form "place: message".
  [[nodiscard]] Error at(std::string_view place) const { return {std::string(place) + ": " + message, kind}; }
};

/// Makes an error of kind `Error::Kind::invalid`, with a message formatted as by `fmt::format`.
template <class... Args>
Error invalid(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), Error::Kind::invalid};
}

/// Makes an error of kind `Error::Kind::unsupported`, with a message formatted as by `fmt::format`.
template <class... Args>
Error unsupported(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), Error::Kind::unsupported};
}

/// Holds either a value of type `T` or an `Error`. Test the result before reading the value or the error.
template <class T>
class [[nodiscard]] Result {
 public:
  /// Makes a successful result.
  template <class U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Error>)
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
  /// Makes a failed result.
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  /// Whether the operation succeeded.
  explicit operator bool() const { return state_.index() == 0; }
  /// Returns the error. The operation must have failed.
  const Error& error() const { return std::get<1>(state_); }

  ///@{
  /// Accesses the value. The operation must have succeeded.
  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T&& operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  ///@}

 private:
  std::variant<T, Error> state_;
};

/// The result of an operation that returns no value: success, or an `Error`.
template <>
class [[nodiscard]] Result<void> {
 public:
  /// Makes a successful result.
  Result() = default;
  /// Makes a failed result.
  Result(Error error) : error_(std::move(error)) {}

  /// Whether the operation succeeded.
  explicit operator bool() const { return !error_; }
  /// Returns the error. The operation must have failed.
  const Error& error() const { return *error_; }

 private:
  std::optional<Error> error_;
};

/// Success, or an `Error`. A function reports success with `return {};`.
using Status = Result<void>;

}  // namespace weft::inline v1

#define WEFT_DETAIL_PASTE(a, b) a##b
#define WEFT_DETAIL_JOIN(a, b) WEFT_DETAIL_PASTE(a, b)

/// Evaluates an expression that gives a `Result`. If the result is an error, the enclosing function returns that error.
#define WEFT_TRY(...)                                                                   \
  do {                                                                                  \
    if (const auto& weft_tried = (__VA_ARGS__); !weft_tried) return weft_tried.error(); \
  } while (false)

/// Evaluates an expression that gives a `Result`, and moves the value into `target`, which is a declaration or an
/// existing variable. If the result is an error, the enclosing function returns that error.
///
///     WEFT_ASSIGN(const Graph graph, parse(context, text));
///
/// The macro expands to several statements, so it needs braces as the body of an `if` or a loop. Use it at most once on
/// a line.
#define WEFT_ASSIGN(target, ...) WEFT_DETAIL_ASSIGN(WEFT_DETAIL_JOIN(weft_result_, __LINE__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration
#define WEFT_DETAIL_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                  \
  if (!result) return result.error();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
