#pragma once

#include <utility>

namespace halfulp::cpu {

template <class Signature>
class FunctionRef;

// A callable that is borrowed, so that passing one never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(static_cast<const void*>(&callable)),
        call_([](const void* borrowed, Args... args) -> Result {
          return (*static_cast<const Callable*>(borrowed))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace halfulp::cpu
