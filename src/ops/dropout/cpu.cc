#include <algorithm>
#include <cmath>
#include <utility>

#include "core/element.h"
#include "cpu/dropout_mask.h"
#include "cpu/elementwise.h"
#include "cpu/settle.h"
#include "ops/dropout/kernels.h"
#include "ops/dropout/simd.h"

namespace halfulp::cpu {
namespace {

// The operands of the loop.
constexpr size_t kY = 0;
constexpr size_t kX = 1;
constexpr size_t kMask = 2;

// Drawing an element's random word takes most of the time.
constexpr int64_t kVectorCost = 4;

// A double whose product with any x of at most 24 bits rounds as x / (1 - p) does. The double
// nearest to 1 / (1 - p) would not serve: for p = 0.2, it puts many products on a tie.
//
// Scale 1 / (1 - p) into [1, 2), and call it r. A tie t has at most 25 bits, so each ratio t / x in
// that range is a fraction whose terms are below 2^26, and whose denominator is at most N = 2^25.
// None equals r: a tie has more bits than x, and the odd part of 1 - p could only add to them. The
// continued fraction of r gives a fraction f, with a denominator of at most 2 N, that lies on the
// same side of every such ratio. In lowest terms the ratio's numerator is below 2^25, so f differs
// from it by over 2^-51 relatively, which the roundings of f and of the product cannot make up.
double tie_free_factor(double p) {
  if (p < 0x1p-26 || p == 1) return 1;  // No element changes, or none is kept.
  constexpr int kBits = 78;             // p is a multiple of 2^-78.
  constexpr int64_t kMostDenominator = 1 << 25;
  Int128 top = Int128{1} << kBits;
  Int128 bottom = top - static_cast<Int128>(std::ldexp(p, kBits));
  int exponent = 0;
  for (; 2 * bottom <= top; bottom *= 2) ++exponent;

  struct Fraction {
    int64_t top;
    int64_t bottom;
  };
  Fraction before{1, 0};
  Fraction last{1, 1};
  top = std::exchange(bottom, top - bottom);
  while (bottom != 0 && last.bottom <= kMostDenominator) {
    const int64_t most = (kMostDenominator - before.bottom) / last.bottom + 1;
    const auto term = static_cast<int64_t>(std::min<Int128>(top / bottom, most));
    before =
        std::exchange(last, {before.top + term * last.top, before.bottom + term * last.bottom});
    top = std::exchange(bottom, top % bottom);
  }
  return std::ldexp(static_cast<double>(last.top) / static_cast<double>(last.bottom), exponent);
}

// The mask is quick to make only along its own order. So the walk follows the result's memory if
// that steps through the mask by 0 or 1, and the logical order if not.
Loop<3> loop_over(const ConstView& x, const DropoutPlan& plan, const View& y) {
  Loop<3> logical(y.shape, {y.strides, x.strides, plan.mask_strides});
  logical.merge();
  Loop<3> in_memory = logical;
  in_memory.sort_by(kY);
  in_memory.merge();
  return in_memory[in_memory.rank() - 1].stride[kMask] <= 1 ? in_memory : logical;
}

void fill_tile_mask(const DropoutMask& mask, const Tiling<3>::Tile& tile, uint8_t* kept) {
  Loop<1> runs;
  for (int axis = 0; axis < tile.loop.rank(); ++axis) {
    runs.push_back({tile.loop[axis].length, {tile.loop[axis].stride[kMask]}});
  }
  runs.merge();
  const Loop<1>::Axis run =
      runs[runs.rank() - 1].stride[0] <= 1 ? runs.pop_back() : Loop<1>::Axis{1, {0}};
  runs.for_each([&](const Loop<1>::Offsets& at) {
    const int64_t first = tile.offsets[kMask] + at[0];
    if (run.stride[0] == 1) {
      fill_dropout_mask(mask, first, run.length, kept);
    } else {
      std::fill_n(kept, run.length, mask.keeps(first) ? 0xFF : 0);
    }
    kept += run.length;
  });
}

void plain_scale_kept(const void* x, const uint8_t* kept, double p, DType dtype, void* y,
                      int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto quotient = [&]<class Number>(Tier<Number>) {
      return Number(read_element(x, dtype, i)) / (Number(1) - Number(p));
    };
    write_element(y, dtype, i, kept[i] != 0 ? settle(dtype, Zeros::kPositive, quotient) : 0);
  }
}

}  // namespace

void dropout(const ConstView& x, const DropoutPlan& plan, const View& y,
             const Context& /*context*/) {
  if (element_count(y.shape) == 0) return;
  const DropoutKernels* simd = dropout_kernels(x.dtype);
  const int width = size_of(x.dtype);
  const Tiling tiles(loop_over(x, plan, y), kElementwiseTile);
  const int64_t cost = kVectorCost * (simd != nullptr ? 1 : kScalarCost);
  parallel_for(tiles.count(), tiles.tile_size() * cost, [&](int64_t begin, int64_t end) {
    const DropoutMask mask(plan.key, plan.p);
    const double factor = tie_free_factor(plan.p);
    Scratch scratch;
    auto* kept = scratch.reserve<uint8_t>(tiles.tile_size());
    TileReader reader;
    TileWriter writer(y.data, width);
    for (int64_t i = begin; i < end; ++i) {
      auto tile = tiles[i];
      fill_tile_mask(mask, tile, kept);
      const void* from = reader.read(tile, kX, x.data, width);
      void* to = writer.open(tile, TileWriter::Need::kContiguous);
      if (simd != nullptr) {
        simd->scale_kept(from, kept, factor, to, tile.loop.size());
      } else {
        plain_scale_kept(from, kept, plan.p, x.dtype, to, tile.loop.size());
      }
      writer.close();
    }
  });
}

}  // namespace halfulp::cpu
