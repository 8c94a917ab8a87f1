#pragma once

#include <cfenv>

#include "cpu/float_mode.h"

namespace halfulp::cpu {

// Tells whether any result has been both subnormal and inexact since it was made. It needs the
// default mode, whose end gives the caller's flags back.
class UnderflowWatch {
 public:
#if defined(__x86_64__)
  UnderflowWatch() {
    if (has_seen_any()) detail::set_sse_mode(detail::sse_mode() & ~uint32_t{FE_UNDERFLOW});
  }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs a watch to be running.
  [[nodiscard]] bool has_seen_any() const { return (detail::sse_mode() & FE_UNDERFLOW) != 0; }
#else
  UnderflowWatch() { std::feclearexcept(FE_UNDERFLOW); }
  [[nodiscard]] bool has_seen_any() const { return std::fetestexcept(FE_UNDERFLOW) != 0; }
#endif
};

}  // namespace halfulp::cpu
