#pragma once

#include <cfenv>
#include <cstdint>

// DefaultFloatMode rounds to nearest, keeps subnormals and masks traps, whatever the caller has set
// on this thread. Its destructor puts the caller's mode and flags back.
//
// RoundUpward is the mode that the bounds of a sum need (see simd/bounds.h). WatchedRounding rounds
// in either direction, and tells whether anything was in fact rounded meanwhile. IgnoreRoundings
// hides some arithmetic from it. All three are only used within a DefaultFloatMode.
namespace halfulp::cpu {

enum class Direction : uint8_t { kUp, kDown };

#if defined(__x86_64__)

// Saving and loading the whole environment with <cfenv> takes longer than a small call's work.
// These classes use the two control registers directly, and write one only if it has to change.
namespace detail {

inline constexpr uint32_t kDefaultSseMode = 0x1F80;
inline constexpr uint32_t kSseFlags = 0x3F;
inline constexpr uint32_t kSseInexact = 0x20;
inline constexpr uint32_t kSseRoundDownward = 0x2000;
inline constexpr uint32_t kSseRoundUpward = 0x4000;
inline constexpr uint16_t kDefaultX87Mode = 0x37F;

// The clobbers keep the compiler from moving loads and stores, and so arithmetic, across these.
inline uint32_t sse_mode() {
  uint32_t mode = 0;
  asm volatile("stmxcsr %0" : "=m"(mode) : : "memory");
  return mode;
}
inline void set_sse_mode(uint32_t mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }

}  // namespace detail

class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if ((sse_ & ~detail::kSseFlags) != detail::kDefaultSseMode)
      detail::set_sse_mode(detail::kDefaultSseMode);
    // halfulp has no x87 arithmetic, but the C library reads the rounding mode from this register.
    asm volatile("fnstcw %0" : "=m"(x87_));
    if (x87_ == detail::kDefaultX87Mode) return;
    std::fegetenv(&whole_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() {
    if (x87_ != detail::kDefaultX87Mode) std::fesetenv(&whole_);
    if (detail::sse_mode() != sse_) detail::set_sse_mode(sse_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  uint32_t sse_ = detail::sse_mode();
  uint16_t x87_ = 0;
  std::fenv_t whole_{};  // Saved only if the x87 mode is not the default.
};

class RoundUpward {
 public:
  RoundUpward() { detail::set_sse_mode(detail::sse_mode() | detail::kSseRoundUpward); }
  ~RoundUpward() { detail::set_sse_mode(detail::sse_mode() & ~detail::kSseRoundUpward); }
  RoundUpward(const RoundUpward&) = delete;
  RoundUpward& operator=(const RoundUpward&) = delete;
};

class WatchedRounding {
 public:
  explicit WatchedRounding(Direction direction) {
    detail::set_sse_mode(
        detail::kDefaultSseMode |
        (direction == Direction::kUp ? detail::kSseRoundUpward : detail::kSseRoundDownward));
  }
  ~WatchedRounding() { detail::set_sse_mode(detail::kDefaultSseMode); }
  WatchedRounding(const WatchedRounding&) = delete;
  WatchedRounding& operator=(const WatchedRounding&) = delete;

  [[nodiscard]] bool was_exact() const { return (detail::sse_mode() & detail::kSseInexact) == 0; }
};

class IgnoreRoundings {
 public:
  IgnoreRoundings() = default;
  ~IgnoreRoundings() {
    if ((sse_ & detail::kSseInexact) == 0) detail::set_sse_mode(sse_);
  }
  IgnoreRoundings(const IgnoreRoundings&) = delete;
  IgnoreRoundings& operator=(const IgnoreRoundings&) = delete;

 private:
  uint32_t sse_ = detail::sse_mode();
};

#else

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

class RoundUpward {
 public:
  RoundUpward() { std::fesetround(FE_UPWARD); }
  ~RoundUpward() { std::fesetround(FE_TONEAREST); }
  RoundUpward(const RoundUpward&) = delete;
  RoundUpward& operator=(const RoundUpward&) = delete;
};

class WatchedRounding {
 public:
  explicit WatchedRounding(Direction direction) {
    std::fesetround(direction == Direction::kUp ? FE_UPWARD : FE_DOWNWARD);
    std::feclearexcept(FE_INEXACT);
  }
  ~WatchedRounding() { std::fesetround(FE_TONEAREST); }
  WatchedRounding(const WatchedRounding&) = delete;
  WatchedRounding& operator=(const WatchedRounding&) = delete;

  [[nodiscard]] bool was_exact() const { return std::fetestexcept(FE_INEXACT) == 0; }
};

class IgnoreRoundings {
 public:
  IgnoreRoundings() = default;
  ~IgnoreRoundings() {
    if (was_exact_) std::feclearexcept(FE_INEXACT);
  }
  IgnoreRoundings(const IgnoreRoundings&) = delete;
  IgnoreRoundings& operator=(const IgnoreRoundings&) = delete;

 private:
  bool was_exact_ = std::fetestexcept(FE_INEXACT) == 0;
};

#endif

}  // namespace halfulp::cpu
