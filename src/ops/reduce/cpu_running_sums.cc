#include <algorithm>
#include <bit>

#include "cpu/reduce/rows.h"
#include "cpu/slow_paths.h"
#include "numeric/exact_dot.h"
#include "ops/reduce/kernels.h"
#include "ops/reduce/simd.h"

namespace halfulp::cpu {
namespace {

using namespace reduction;

constexpr int64_t kRunningSumCost = 8;

// Goes once along the row, as far as its last open element.
void add_exactly(const reduce::Row& row) {
  count_slow_path(SlowPath::kRunningSumExact);
  reduce::Element term = row.first();
  const int64_t stride = row.length() > 1 ? row[1].offsets[kX] - term.offsets[kX] : 0;
  ExactDot sum;
  row.for_each_open([&](const reduce::Element& element) {
    for (; term.index <= element.index; ++term.index, term.offsets[kX] += stride) {
      sum.add_product(term.read(kX), 1);
    }
    element.write(kY, with_format(element.operands[kY].view.dtype, [&]<class F>(F) -> uint64_t {
                    return ExactDot(sum).round<F>();
                  }));
  });
}

// The elements are all multiples of the least one's ulp, and a double holds 2^53 of those.
bool adds_exactly(const ReduceKernels& simd, reduce::Block& block, DType dtype) {
  double* sums = block.per_row();
  double* negated_least = block.per_row();
  block.pass(Direction::kUp, {kX}, {reduce::sum_into(sums), reduce::maximum_into(negated_least)},
             simd.span);
  const double span = dtype == DType::kFloat16 ? 0x1p42 : 0x1p45;
  const double always = dtype == DType::kFloat16 ? 0x1p29 : 0;
  int64_t exact_rows = 0;
  for (int64_t i = 0; i < block.size(); ++i) {
    exact_rows += sums[i] <= std::max(-negated_least[i] * span, always) && sums[i] < 0x1p128;
  }
  return exact_rows == block.size();
}

template <class AnyView>
void reverse(AnyView& view, int axis) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(view.data)));
  if (view.shape[axis] == 1) return;
  view.data = bytes + (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
  view.strides[axis] = -view.strides[axis];
}

}  // namespace

void running_sums(AxisSet axis, const ConstView& x, const View& y) {
  const reduce::Rows rows(x.shape, axis, {reduce::input(x), reduce::output(y)}, kRunningSumCost);
  const ReduceKernels* simd = reduce_kernels_for({x.dtype, y.dtype});
  if (simd == nullptr) return rows.for_each_row(&add_exactly);
  rows.for_each_block([&](reduce::Block& block) {
    const bool is_exact =
        is_half(x.dtype) && rows.length() >= 4 && adds_exactly(*simd, block, x.dtype);
    block.scan(Direction::kUp, {kX, kY},
               {reduce::sum_into(block.per_row()), reduce::sum_into(block.per_row())},
               simd->sum_and_negation, is_exact ? simd->exact_running_sums : simd->running_sums);
    block.for_each_open(&add_exactly);
  });
}

// Each x reaches the results from its own on, so its gradient is a running sum from the other end.
void running_sums_backward(AxisSet axis, ConstView dy, View dx) {
  if (axis != 0) {
    reverse(dy, std::countr_zero(axis));
    reverse(dx, std::countr_zero(axis));
  }
  running_sums(axis, dy, dx);
}

}  // namespace halfulp::cpu
