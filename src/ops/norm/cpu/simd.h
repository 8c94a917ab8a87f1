#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/reduce/tile.h"
#include "cpu/target.h"
#include "numeric/formats.h"
#include "ops/norm/plan.h"

// The vector kernels of the norms. Below, n is a row's length, and g is dy times the weight. Where
// a row has only one weight, g is dy itself, and the weight goes into the row's coefficients.
//
// Every pointer is to one of a block's per-row arrays. A null one stands for zeros unless it says
// otherwise.
namespace halfulp::norm {

// The operands of the row engine, as in Job. The last is always absent.
enum : int { kX, kDy, kWeight, kBias, kResult, kMean, kVariance, kFirst, kSecond, kNoOperand };
// The pass over the columns has each row's ColumnLine in place of three of them.
inline constexpr int kLineSlope = kWeight;
inline constexpr int kLineOffset = kBias;
inline constexpr int kLineShift = kResult;
// A backward pass in training has the weight's gradient here, only to tell the columns apart.
inline constexpr int kColumn = kVariance;

// The sum of some terms, for each row.
struct RowSum {
  double* rounded = nullptr;
  // Once it is refined, and if its terms are finite, it is also an exact `high` plus a rounded
  // `low`, whose own terms have sizes that add up to `low_size`.
  double* high = nullptr;
  double* low = nullptr;
  double* low_size = nullptr;
};

// The sums of d = x - shift and h = g - gradient_shift.
struct RowSums {
  double* shift = nullptr;
  double* gradient_shift = nullptr;
  RowSum d, dd, h, hd;
  double* hh = nullptr;  // This only bounds the errors of the others, and is never refined.
  // A rounded sum errs by at most this times the sum of its terms' sizes. A low part has up to
  // three terms for each element, and so errs by three times as much.
  double relative_error = 0;
  // If false, the first pass leaves d and h at zero. Only a mean or a bias needs them.
  bool has_linear_sums = true;
  bool is_exact = false;  // Whether the first pass had to round nothing.
};

// Each strand's own part of the first sums of its row.
struct StrandSums {
  double length = 0;
  double *d, *dd, *h, *hd, *hh;
};

// All that is known of a block's rows.
struct RowData {
  const Plan& plan;
  int64_t rows;
  DType dtype;  // That of x.
  const RowSums& sums;
  const double* mean;  // These two are the running statistics.
  const double* variance;
  const double* weight;  // These two are set only if `is_folded`. No weight means 1.
  const double* bias;
  bool is_folded;  // Whether the weight and the bias go into each row's line.
};

// With d = x - center and h = g - gradient_center, a row's results are
//
//   y = (d slope + offset) weight + bias,      dx = h gain + d slope + offset.
//
// Before the weight, they err by at most |h| gain_error + |d| slope_error + offset_error, which
// includes the roundings in these two formulas.
template <class T>
struct Line {
  T center, slope, slope_error, offset, offset_error;
  T gradient_center, gain, gain_error;
};

// How many times its error a float must lie from a tie of F.
template <class F>
inline constexpr float kMargins = std::is_same_v<F, BFloat16> ? 2 : 1;

// For every x of a half dtype, y lies between the two floats (x - center) slope + offset, and
// strictly so unless it is 0. The slopes are NaN if floats cannot show that.
struct Bracket {
  float* center;
  std::array<float*, 2> slopes;
  std::array<float*, 2> offsets;
};

struct Lines {
  Line<double*> doubles;
  // The first try at halves takes one of these two. The errors of `floats` are times kMargins.
  Line<float*> floats;
  Bracket bracket;
  // Where this is not NaN, dx is h (gain + gain_rest), in which the rest errs by less than 2^-44 of
  // itself. Null stands for NaN.
  const double* gain_rest;
  double* is_open;  // This is 1 for the rows that no line describes.
};

// The normalized x is (x - shift) slope + offset, within relative_error of its size, plus `error`.
struct ColumnLine {
  double* slope;
  double* offset;
  double* relative_error;
  double* error;
};

// For each column, the sums of dy, of the terms t of the weight's gradient, and of their squares.
struct ColumnSums {
  double* dy;
  double* dy_squares;
  double* t;
  double* t_squares;
  double length = 0;
  double relative_error = 0;  // As in RowSums.
  // The largest errors of any row's ColumnLine.
  double line_relative_error = 0;
  double line_error = 0;
};

struct Bounds {
  double* lower;
  double* upper;
};

struct NormKernels {
  using Tile = cpu::reduce::Tile;

  // The results of these two passes are dd and d, or else dd, hd, hh, d and h.
  void (*sum)(const Tile& tile, const RowSums& sums);
  void (*sum_with_gradient)(const Tile& tile, const RowSums& sums);
  // The results are high, low and low_size for d and then dd, or else for h and then hd. Each size
  // bounds the sum of the sizes of its terms.
  void (*refine)(const Tile& tile, const RowSums& sums, bool is_gradient, const double* first_size,
                 const double* second_size);

  // These two return whether any row is open.
  bool (*forward_lines)(const RowData& data, const Lines& lines);
  bool (*backward_lines)(const RowData& data, const Lines& lines);
  void (*forward)(const Tile& tile, const Lines& lines);
  void (*backward)(const Tile& tile, const Lines& lines);

  // These three bound the job's `first` and `second`, if it has one of each for each row.
  void (*bound_running)(const RowData& data, Bounds mean, Bounds variance);
  void (*bound_gradients)(const RowData& data, Bounds weight, Bounds bias);
  void (*bound_statistics)(const RowData& data, Bounds mean, Bounds scale);
  // Each strand's terms of the weight's and the bias's gradients. g has the strand's one weight.
  void (*bound_strands)(const RowData& data, const StrandSums& sums, const double* weights,
                        Bounds weight, Bounds bias);

  void (*column_line)(const RowData& data, const ColumnLine& line);
  // The engine's rows are the columns here. The results are those of ColumnSums, in order.
  void (*sum_columns)(const Tile& tile);
  void (*bound_columns)(const ColumnSums& sums, int64_t columns, Bounds weight, Bounds bias);
  // The results are the sums of dy and of its size.
  void (*sum_dy)(const Tile& tile);
};

}  // namespace halfulp::norm

namespace halfulp::cpu {

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, norm::NormKernels, norm_kernels)

}  // namespace halfulp::cpu
