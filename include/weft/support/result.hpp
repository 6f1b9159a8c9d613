// Errors are values: nothing in weft throws, prints or aborts on bad input.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "weft/detail/support/format.hpp"

namespace weft::inline v1 {

struct Error {
  enum class Kind {
    invalid,        ///< The input is wrong.
    unsupported,    ///< The input may be right, but weft cannot tell or cannot do it.
    out_of_memory,  ///< The same call may work where there is more.
  };

  std::string message;
  Kind kind = Kind::invalid;

  /// The same error, with the place where it arose in front.
  [[nodiscard]] Error at(std::string_view place) const { return {std::string(place) + ": " + message, kind}; }
};

template <class... Args>
Error invalid(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), Error::Kind::invalid};
}

template <class... Args>
Error unsupported(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), Error::Kind::unsupported};
}

/// A `T`, or the reason why there is none. Test it before reading either.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Error>)
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  const Error& error() const { return std::get<1>(state_); }

  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T&& operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  const Error& error() const { return *error_; }

 private:
  std::optional<Error> error_;
};

using Status = Result<void>;

}  // namespace weft::inline v1

#define WEFT_DETAIL_PASTE(a, b) a##b
#define WEFT_DETAIL_JOIN(a, b) WEFT_DETAIL_PASTE(a, b)

/// Returns the error of a failed `Result` to the caller.
#define WEFT_TRY(...)                                                                   \
  do {                                                                                  \
    if (const auto& weft_tried = (__VA_ARGS__); !weft_tried) return weft_tried.error(); \
  } while (false)

/// `WEFT_ASSIGN(auto x, f())` declares or assigns `x`, or returns the error to the caller.
#define WEFT_ASSIGN(target, ...) WEFT_DETAIL_ASSIGN(WEFT_DETAIL_JOIN(weft_result_, __LINE__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration
#define WEFT_DETAIL_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                  \
  if (!result) return result.error();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
