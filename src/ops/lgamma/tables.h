#pragma once

#include <pthread.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "numeric/formats.h"
#include "ops/lgamma/special.h"

// A half format has only 65,536 values, so both functions are tables, made at first use. The
// caller must be in the default floating-point mode.
//
// The doubles that they come from are not correctly rounded, but none lies close enough to a
// boundary of a half format to matter, alone or times any half dy. The tests check every lgamma
// against MPFR, and the full tests all 2^32 gradients of each format.
namespace halfulp {

inline constexpr int kHalfValues = 1 << 16;

// A child that is forked while another thread fills a table would wait for ever on a local static's
// lock. glibc's pthread_once starts afresh there.
template <class Table>
const Table& filled_once() {
  static constinit Table table{};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { table.fill(); });
  return table;
}

template <Half F>
struct LgammaTable {
  std::array<uint16_t, kHalfValues> values;

  static const LgammaTable& get() { return filled_once<LgammaTable>(); }

  void fill() {
    for (int x = 0; x < kHalfValues; ++x) values[x] = from_double<F>(log_gamma(to_double<F>(x)));
  }
};

template <Half F>
struct DigammaTable {
  std::array<double, kHalfValues> values;
  // For the vector kernels. NaN where the value is finite but too large for a float.
  std::array<float, kHalfValues> rough;

  static const DigammaTable& get() { return filled_once<DigammaTable>(); }

  [[nodiscard]] uint16_t gradient(uint16_t dy, uint16_t x) const {
    return from_double<F>(to_double<F>(dy) * values[x]);
  }

  void fill() {
    using Limits = std::numeric_limits<float>;
    for (int x = 0; x < kHalfValues; ++x) {
      values[x] = digamma(to_double<F>(x));
      const bool too_large = std::isfinite(values[x]) && std::abs(values[x]) > Limits::max();
      rough[x] = too_large ? Limits::quiet_NaN() : static_cast<float>(values[x]);
    }
  }
};

}  // namespace halfulp
