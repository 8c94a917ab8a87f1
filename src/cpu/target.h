#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "halfulp/array.h"

// The SIMD targets of this architecture, best first. CMake compiles each simd*.cc once for each.
#if defined(__x86_64__)
#define HALFULP_SIMD_TARGETS(X, arg) X(avx512_vbmi2, arg) X(avx512, arg) X(avx2, arg) X(sse4, arg)
#elif defined(__aarch64__)
#define HALFULP_SIMD_TARGETS(X, arg) X(neon, arg)
#else
#define HALFULP_SIMD_TARGETS(X, arg)
#endif

// A bit for each of those that CMake's HALFULP_CPU_TARGETS leaves out.
#ifndef HALFULP_OMITTED_TARGETS
#define HALFULP_OMITTED_TARGETS 0
#endif

namespace halfulp::cpu {

#define HALFULP_ENUMERATOR(target, unused) target,
enum class Target : uint8_t { HALFULP_SIMD_TARGETS(HALFULP_ENUMERATOR, ) scalar };
#undef HALFULP_ENUMERATOR

constexpr bool is_built(Target target) {
  return (HALFULP_OMITTED_TARGETS >> static_cast<int>(target) & 1) == 0;
}

// Only masked_select gains from VBMI2, so nothing else is compiled for it.
inline constexpr Target kBestTarget{};
#if defined(__x86_64__)
inline constexpr Target kBestCommonTarget = Target::avx512;
#else
inline constexpr Target kBestCommonTarget = kBestTarget;
#endif

// Throws ValueError if HALFULP_CPU_TARGET names none of cpu_targets().
Target current_target();

// The best target, from the current one down, whose vectors have at most so many halves.
Target target_for_rows(int64_t length);

// Whether the build has a SIMD target whose vectors have at most so many halves.
constexpr bool has_target_for_rows(int64_t length) {
#if defined(__x86_64__)
  return length >= (is_built(Target::sse4) ? 8 : is_built(Target::avx2) ? 16 : 32);
#else
  return length >= 8;
#endif
}

// Picks one of cpu_targets(), for tests that compare them. No op may be running.
void set_target(std::string_view name);

}  // namespace halfulp::cpu

// `Table` is a struct of inner loops, and each target defines `const Table& get(DType)` for the
// floating dtypes up to `widest`. This declares those, and defines a `get` that picks the current
// target's table. It gives null, which means "use the plain code", for other dtypes and for the
// scalar target. Kernels that go along short rows can ask for a target whose vectors fit them.
#define HALFULP_SIMD_TABLE(Table, get) \
  HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kBFloat16, Table, get)
#define HALFULP_SIMD_TABLE_FOR(best, widest, Table, get)                \
  HALFULP_SIMD_TARGETS(HALFULP_DECLARE_GETTER, const Table& get(DType)) \
  inline const Table* get(DType dtype, int64_t row = INT64_MAX) {       \
    constexpr Target kBest = (best);                                    \
    const Target current = std::max(target_for_rows(row), kBest);       \
    if (dtype > (widest)) return nullptr;                               \
    HALFULP_SIMD_TARGETS(HALFULP_CALL_GETTER, get)                      \
    return nullptr;                                                     \
  }
#define HALFULP_DECLARE_GETTER(target, declaration) \
  namespace target {                                \
  declaration;                                      \
  }
#define HALFULP_CALL_GETTER(target, get)                               \
  if constexpr (Target::target >= kBest && is_built(Target::target)) { \
    if (current == Target::target) return &target::get(dtype);         \
  }
