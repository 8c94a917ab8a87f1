#pragma once

#include <cfenv>

namespace halfulp::cpu {

// Rounds to nearest and keeps subnormals, whatever the caller has set on this thread, then puts
// the caller's mode and flags back.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t saved_{};
};

// The mode that the SIMD sums need (see simd/bounds.h), within a DefaultFloatMode.
class RoundUpward {
 public:
  RoundUpward() { std::fesetround(FE_UPWARD); }
  ~RoundUpward() { std::fesetround(FE_TONEAREST); }
  RoundUpward(const RoundUpward&) = delete;
  RoundUpward& operator=(const RoundUpward&) = delete;
};

}  // namespace halfulp::cpu
