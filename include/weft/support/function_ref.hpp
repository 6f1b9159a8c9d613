#pragma once

#include <memory>
#include <type_traits>

namespace weft::inline v1 {

template <class Signature>
class FunctionRef;

/// A borrowed callable, for parameters. It must not outlive what it refers to.
template <class R, class... Args>
class FunctionRef<R(Args...)> {
 public:
  template <class F>
    requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<R, const F&, Args...>)
  FunctionRef(const F& callable)
      : callable_(static_cast<const void*>(std::addressof(callable))), call_([](const void* erased, Args... args) -> R {
          return (*static_cast<const F*>(erased))(std::forward<Args>(args)...);
        }) {}

  R operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  R (*call_)(const void*, Args...);
};

}  // namespace weft::inline v1
