// `FunctionRef` passes a callback to a function without a template and without an allocation.
#pragma once

#include <memory>
#include <type_traits>

namespace weft::inline v1 {

/// A reference to a callable. `Signature` must be a function type, as in `FunctionRef<bool(int)>`.
template <class Signature>
class FunctionRef;

/// A reference to a callable, meant for function parameters. The reference must not outlive the callable.
template <class R, class... Args>
class FunctionRef<R(Args...)> {
 public:
  /// Refers to `callable`, without copying it.
  template <class F>
    requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<R, const F&, Args...>)
  FunctionRef(const F& callable)
      : callable_(static_cast<const void*>(std::addressof(callable))), call_([](const void* erased, Args... args) -> R {
          return (*static_cast<const F*>(erased))(std::forward<Args>(args)...);
        }) {}

  /// Calls the callable.
  R operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  R (*call_)(const void*, Args...);
};

}  // namespace weft::inline v1
