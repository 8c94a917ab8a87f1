#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/checks.h"
#include "halfulp/attention.h"

// For query i and key j of one head, with k_ij = 1 if dropout keeps their weight and 0 if not:
//
//   score   s_ij = scale q_i . k_j + mask_ij     P_ij  = exp(s_ij) / sum_j exp(s_ij)
//   result  y_i  = sum_j k_ij P_ij v_j / (1 - p) dP_ij = k_ij dy_i . v_j / (1 - p)
//   dS_ij = P_ij (dP_ij - sum_j P_ij dP_ij)      dv_j  = sum_i k_ij P_ij dy_i / (1 - p)
//   dq_i  = scale sum_j dS_ij k_j                dk_j  = scale sum_i dS_ij q_i
//
// The mask's gradient is dS. The sums leave out hidden keys, and those with k_ij leave out dropped
// weights. A row of P is NaN if one of its scores is NaN or +inf, or if all are -inf.
namespace halfulp::attention {

inline constexpr const char* kName = "scaled_dot_product_attention";

// The inputs, and then the outputs.
enum Array : uint8_t { kQuery, kKey, kValue, kMask, kDy, kY, kDq, kDk, kDv, kDmask, kArrays };

// An array as a batch of matrices. A line is a query, or in key, value and their gradients, a key.
// An axis of length 1 has a stride of 0.
struct Matrices {
  bool is_present = false;
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  // The length of each axis of the batch divides the plan's. So index i of the plan's is index
  // i / (the plan's length / this one) here, which covers broadcasting and grouped heads alike.
  Dims batch{};
  Dims batch_strides{};
  int64_t lines = 0;
  int64_t columns = 0;
  int64_t line_stride = 0;
  int64_t column_stride = 0;
};

struct Plan {
  // Checks the shapes and the options. The floating-point mode must be the default.
  Plan(const Checks& check, const Dims& query, const Dims& key, const Dims& value,
       const AttentionOptions& options);

  [[nodiscard]] Dims y_shape() const;
  // Checks a mask's shape and dtype.
  void check_mask(const Checks& check, const ConstView& mask, DType query_dtype) const;
  // Takes an array that has been checked.
  void add(Array array, const ConstView& view);

  const Matrices& operator[](Array array) const { return arrays[array]; }
  [[nodiscard]] DType dtype() const { return arrays[kQuery].dtype; }
  [[nodiscard]] bool drops() const { return dropout_p != 0; }
  // The p of 1 / (1 - p). If every weight is dropped, there is nothing to divide.
  [[nodiscard]] double rescaled_p() const { return dropout_p == 1 ? 0 : dropout_p; }

  Dims batch;  // The result's axes before its last two. Each position in them is a head.
  int64_t queries;
  int64_t keys;
  int64_t key_width;
  int64_t value_width;
  double scale;
  bool is_causal;
  double dropout_p;
  uint64_t dropout_key;
  std::array<Matrices, kArrays> arrays{};
};

}  // namespace halfulp::attention
