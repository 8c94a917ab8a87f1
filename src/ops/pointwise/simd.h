#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "cpu/target.h"
#include "ops/pointwise/curve.h"

namespace halfulp::cpu::pointwise {

// The vector tier goes through its stages a batch at a time, in buffers that stay in the first
// cache. So each formula is compiled once, whatever the dtypes.
inline constexpr int kBatch = 256;

struct alignas(64) BatchOfFloats : std::array<float, kBatch> {};
struct alignas(64) BatchOfDoubles : std::array<double, kBatch> {};
using BatchOfBounds = Bounds<BatchOfDoubles>;

// The vector formulas leave these values of x to the plain ones.
inline constexpr std::array kSpecials{0.0F, -0.0F, std::numeric_limits<float>::infinity(),
                                      -std::numeric_limits<float>::infinity(),
                                      std::numeric_limits<float>::quiet_NaN()};

// An entry of a table of factors is a float32, whose lowest bit is not part of the number. If that
// bit is set, the entry is within a relative 2^-23 (1 + 2^-7) of the factor, or its products with
// finite halves other than zero round as the factor's do, or it is a NaN that stands for any
// number. If it is clear, the entry is the factor, and its product with any half rounds as the real
// one does.
inline constexpr uint32_t kInexactEntry = 1;

// A kernel that takes `open` lists there the positions that it could not decide, and returns how
// many they are. The stages of a batch work on whole vectors, which `widen` fills up.
struct Kernels {
  // Returns whether it met any of kSpecials.
  bool (*widen)(const void* from, BatchOfFloats& to, int count);
  // Returns a bit for each of kSpecials that is there.
  unsigned (*find_specials)(const BatchOfFloats& x, int count);
  // `own` is null, or has the parameter of `pow` for each element. Only then may x be special.
  void (*enclose)(const Curve& curve, const BatchOfFloats& x, const BatchOfFloats* own,
                  BatchOfBounds& bounds, int count);
  // Sets the bounds wherever x is this special value.
  void (*overwrite)(const BatchOfFloats& x, float special, Bounds<double> there,
                    BatchOfBounds& bounds, int count);
  void (*scale)(const BatchOfFloats& factors, BatchOfBounds& bounds, int count);
  // Multiplies by the factors first, unless they are null.
  int (*round)(const BatchOfBounds& bounds, const BatchOfFloats* factors, void* to, int count,
               uint16_t* open);

  // Squares as many whole vectors as there are, and returns their length. y may be x itself.
  int64_t (*square)(const void* x, void* y, int64_t count);

  // These two are for the half dtypes. y may be x itself.
  void (*look_up)(const uint16_t* table, const uint16_t* x, uint16_t* y, int64_t count);
  int (*multiply)(const uint32_t* table, const uint16_t* x, const uint16_t* factors, uint16_t* y,
                  int count, uint16_t* open);
};

}  // namespace halfulp::cpu::pointwise

namespace halfulp::cpu {

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, pointwise::Kernels, pointwise_kernels)

}  // namespace halfulp::cpu
