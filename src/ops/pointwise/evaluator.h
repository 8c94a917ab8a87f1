#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "halfulp/array.h"
#include "ops/pointwise/curve.h"
#include "ops/pointwise/simd.h"

namespace halfulp::cpu::pointwise {

// The contiguous elements of an array, which is absent if they are null.
struct Elements {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;

  [[nodiscard]] Elements from(int64_t first) const {
    if (data == nullptr) return *this;
    return {static_cast<const std::byte*>(data) + first * size_of(dtype), dtype};
  }
};

struct Operands {
  Elements x;
  Elements factor{};
  Elements second_factor{};
  Elements parameter{};  // It takes the place of the curve's own, for `pow` of two arrays.

  [[nodiscard]] Operands from(int64_t first) const {
    return {x.from(first), factor.from(first), second_factor.from(first), parameter.from(first)};
  }
};

// Runs the tiers of a curve for one thread, without tables: vectors of doubles, then Ball, then
// MPFR. The floating-point mode must be the default.
class Evaluator {
 public:
  explicit Evaluator(const Curve& curve);

  // Writes the curve at x times the factors, rounded once. `results` may be x itself.
  void evaluate(const Operands& operands, void* results, DType dtype, int64_t count);

  // Bounds on the curve at up to kBatch elements, without the factors. They last until the next
  // call. The target must have vectors, and the operands must not be float64.
  const BatchOfBounds& enclose(const Operands& operands, int count);

 private:
  void evaluate_batch(const Operands& operands, void* results, DType dtype, int count);
  [[nodiscard]] uint64_t settle(const Operands& operands, int64_t i, bool is_narrow,
                                DType dtype) const;

  Curve curve_;
  bool has_vector_formula_;
  std::array<std::optional<Bounds<double>>, kSpecials.size()> at_specials_;
  BatchOfFloats x_;
  BatchOfFloats parameters_;
  BatchOfFloats factors_;
  BatchOfBounds bounds_;
};

}  // namespace halfulp::cpu::pointwise
