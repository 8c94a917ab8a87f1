#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "cpu/powers_of_two.h"
#include "cpu/product/kernels.h"
#include "cpu/target.h"

namespace halfulp::attention {

inline constexpr double kUnit = 0x1p-53;  // The relative error of one rounding, called u.
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Rows of doubles are aligned, and have room up to a multiple of this, which loops may overwrite.
inline constexpr int64_t kPadding = 32;
inline constexpr int64_t kCellWidth = 8;
// Keys and values are packed or widened this many at a time, just before they are used.
inline constexpr int64_t kChunk = 64;

// A weight is exp(x), where x is its score minus the row's top score. Below this x, a weight is
// only known to lie between 0 and 2^-807, which is too little to matter and far from subnormal.
inline constexpr double kLeastExponent = -560;

// sums = a @ b, or that is added. Rows go in fours and columns in vectors, past the ends too.
struct WideProduct {
  struct Factor {
    const double* data;
    int64_t stride;  // From one row of a to the next, or from one vector of b's columns.
    int64_t term_stride;
  };

  Factor a;
  Factor b;
  int64_t rows;
  int64_t columns;
  int64_t terms;
  double* sums;
  int64_t stride;
  bool accumulates;
};

struct TopScore {
  double score;
  int64_t key;
  bool are_all_finite;  // If this does not hold of the visible scores, `key` may be anything.
};

// One row of dS, up to the factor 1 / (1 - p), and its errors.
struct GradientRow {
  const double* weights;  // P, with +0 for a hidden key.
  double* values;         // dP on the way in.
  double* errors;
  int64_t count;
  double pivot;           // This is taken from every dP, which does not change dS.
  double relative_error;  // These three are explained where they are set.
  double dot_error;
  double rest;
};

// This covers up to four roundings in the factor of an EstimatedLine, and those of its bounds.
inline constexpr double kFactorError = 7 * kUnit;

// One line of an output. Element i is near x = factor * values[i], and within
// error_factor * errors[i] + relative_error * |x| of it.
struct EstimatedLine {
  const double* values;
  double factor;
  const double* errors;
  double error_factor;
  double relative_error = kFactorError;
};

// Each number lies within radius[i] of high[i] + low[i], as in Ball.
struct BallArray {
  [[nodiscard]] BallArray operator+(int64_t i) const { return {high + i, low + i, radius + i}; }

  double* high;
  double* low;
  double* radius;
};

struct PlainBall {
  double high;
  double low;
  double radius;
};

// A ball for each lane of a cell.
struct CellSums {
  std::array<double, kCellWidth> high{};
  std::array<double, kCellWidth> low{};
  std::array<double, kCellWidth> radius{};
};

// The dot products of widened rows and packed lines. Rows go in fours, past the end too.
struct PreciseDots {
  const double* rows;
  int64_t row_stride;
  int64_t row_count;
  const double* row_norms;
  const double* row_units;  // A row's elements are multiples of a power of two, at least this.
  const double* panels;
  const double* squares;  // At least each line's sum of squares.
  int64_t lines;
  int64_t terms;
  double unit;  // Each element is a multiple of a power of two above its size times this.
  BallArray dots;
  int64_t stride;
};

// One row in double-doubles. A key whose entry in `scores` is -inf is left out, and gets a zero.
struct PreciseRow {
  const double* scores;
  int64_t count;
  BallArray weights;    // q . k on the way in, and then exp(s - the top score).
  BallArray gradients;  // dP on the way in.
};

// The weights of some lines of a widened matrix, without those that are zero or nearly so.
struct ListedWeights {
  struct Term {
    PlainBall weight;  // The radius also covers two roundings of the low part.
    const double* line;
  };

  std::array<Term, kChunk> terms;
  int64_t count;
  double left_out;  // The most that the others can add to a sum.
};

// The inner loops for one dtype. Packing, widening and the products of a few rows are the matrix
// products' own.
struct Loops {
  // Reading.

  // Raises each of `largest`, in the dtype, to the finite magnitudes in its column. Returns
  // whether all are finite.
  bool (*measure)(const cpu::Strip& strip, void* largest);
  // to[i] is 0 if flags[i] is set, and otherwise -inf.
  void (*widen_flags)(const uint8_t* flags, int64_t count, double* to);
  // Zeroes each value whose flag is not set. The flags are padded too.
  void (*drop)(const uint8_t* flags, int64_t count, double* values);

  // The first tier.

  double exp_error;
  void (*multiply)(const WideProduct& job);
  // The same, but an element of a that is +0 is no term, even if b is not finite there.
  void (*multiply_sparsely)(const WideProduct& job);
  // The sum of |row[i]| * largest[i].
  double (*bound_dots)(const double* row, const double* largest, int64_t count);
  double (*norm_of_line)(const double* line, int64_t count);
  // scores = scale * dots + (mask - its maximum), or -inf where the mask is. That may be null.
  TopScore (*score)(const double* dots, const double* mask, int64_t count, double scale,
                    double* scores);
  // Turns scores into exp(score - top), which is 0 only for -inf. Returns their sum.
  double (*exponentiate)(double* scores, int64_t count, double top);
  // Returns the sum of the errors.
  double (*differentiate)(const GradientRow& row);
  // sums += factor * values. The sums need no alignment.
  void (*add_multiple)(double* sums, const double* values, double factor, int64_t count);
  // Sets a bit in `open` for each result that the error leaves unsettled, and returns whether any
  // is. A value that is not finite is taken as exact.
  bool (*round)(const EstimatedLine& line, int64_t count, void* results, uint8_t* open);

  // The second tier.

  // The least magnitude that is not zero.
  double (*least_of_line)(const double* line, int64_t count);
  void (*precise_dots)(const PreciseDots& job);
  // These two return the lanes of a sum: of the weights, and of weight * (dP - top).
  CellSums (*precise_weights)(const PreciseRow& row, PlainBall top_dot, double scale,
                              const double* mask, double top_mask, const cpu::PowersOfTwo& powers);
  CellSums (*center_gradients)(const PreciseRow& row, PlainBall top);
  // gradients = weights * (total * gradients - moment).
  void (*precise_gradients)(const PreciseRow& row, PlainBall total, PlainBall moment);
  // Multiplies each ball that is not exactly zero.
  void (*scale_balls)(BallArray balls, int64_t count, PlainBall factor);
  // Adds weight * (line - center) for each term to the cell at this column, in at least the lanes
  // that have a bit in `lanes`. The center may be null.
  void (*add_weighted)(const ListedWeights& weights, int64_t column, uint8_t lanes,
                       const double* center, CellSums& sums);
  // The same in doubles, with the weights' high parts alone.
  void (*add_weighted_doubles)(const ListedWeights& weights, int64_t column, const double* center,
                               double* sums);
};

}  // namespace halfulp::attention

namespace halfulp::cpu {

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, attention::Loops, attention_loops)

}  // namespace halfulp::cpu
