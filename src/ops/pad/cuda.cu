#include "core/dtype.h"
#include "cuda/bounds.h"
#include "numeric/exact_sum.h"
#include "ops/pad/cuda_rows.h"
#include "ops/pad/kernels.h"

namespace halfulp::cuda {
namespace {

// The geometry of the plain kernels, which take any sizes and widths, an element at a time.
class PadElements {
 public:
  PadElements(const PadPlan& plan, const ConstView& source, const View& result)
      : rank_(result.shape.size()) {
    for (int a = 0; a < rank_; ++a) {
      axes_[a] = {plan.axes[a], Divider(result.shape[a] == 1 ? 1 : result.strides[a]),
                  Divider(result.shape[a]), source.strides[a]};
    }
  }

  // What the element at an offset of y reads.
  template <class T>
  __device__ T read(const T* x, T constant, int64_t offset) const {
#pragma unroll 1
    for (int a = 0; a < rank_; ++a) {
      const int64_t position = axes_[a].pad.stretch(axes_[a].index_of(offset)).first;
      if (position == PadAxis::kConstant) return constant;
      x += position * axes_[a].source_stride;
    }
    return *x;
  }

  // The gradient at an offset of dx. The order of its terms does not depend on any layout.
  template <class F>
  [[gnu::noinline]] __device__ BitsOf<F> gradient(const BitsOf<F>* dy, int64_t offset) const {
    Array<Array<Progression, 2>, kMaxRank> readers;
    int64_t terms = 1;
#pragma unroll 1
    for (int a = 0; a < rank_; ++a) {
      const int64_t position = axes_[a].index_of(offset);
      readers[a] = {axes_[a].pad.straight_readers(position),
                    axes_[a].pad.mirrored_readers(position)};
      terms *= readers[a][0].count + readers[a][1].count;
    }
    Sum<F> sum;
    Array<int64_t, kMaxRank> counter{};
#pragma unroll 1
    for (; terms > 0; --terms) {
      const BitsOf<F>* term = dy;
      bool carry = true;
#pragma unroll 1
      for (int a = rank_ - 1; a >= 0; --a) {
        const auto& [straight, mirrored] = readers[a].items;
        int64_t& i = counter[a];
        term += (i < straight.count ? straight[i] : mirrored[i - straight.count]) *
                axes_[a].source_stride;
        carry = carry && ++i == straight.count + mirrored.count;
        if (carry) i = 0;
      }
      sum.add(*term);
    }
    return sum.round();
  }

 private:
  struct Axis {
    PadAxis pad;
    Divider result_stride;
    Divider results;
    int64_t source_stride;

    [[nodiscard]] __device__ int64_t index_of(int64_t offset) const {
      int64_t steps = result_stride.quotient(offset);
      return results.take(steps);
    }
  };

  int rank_;
  Array<Axis, kMaxRank> axes_{};
};

template <class T>
struct PadElement {
  PadElements elements;
  const T* x;
  T constant;
  T* y;

  __device__ void operator()(int64_t offset) const {
    y[offset] = elements.read(x, constant, offset);
  }
};

template <class F>
struct GradientElement {
  PadElements elements;
  const BitsOf<F>* dy;
  BitsOf<F>* dx;

  __device__ void operator()(int64_t offset) const {
    dx[offset] = elements.gradient<F>(dy, offset);
  }
};

template <class T>
struct PadChunk {
  PadRows rows;
  const T* x;
  T constant;
  T* y;

  __device__ void operator()(int64_t number) const {
    const auto spot = rows.chunks.spot(static_cast<int>(number));
    int rest = spot.row;
    int64_t to = 0;
    const T* from = x;
    bool is_constant = false;
#pragma unroll 1
    for (int a = rows.rank - 1; a >= 0; --a) {
      const FoldedAxis& axis = rows.outer[a];
      const int output = axis.results.take(rest);
      const int position = axis.source(output);
      to += int64_t{output} * axis.result_stride;
      from += int64_t{position} * axis.source_stride;
      is_constant |= position == PadAxis::kConstant;
    }
    const auto [first, lanes] = rows.chunks.columns(spot, to);
    const Pack<T> values = read(from, static_cast<int>(first), is_constant ? 0 : lanes);
    store(values, y + to + first * rows.row.result_stride, rows.row.result_stride, lanes);
  }

  [[nodiscard]] __device__ Pack<T> read(const T* from, int first, Lanes lanes) const {
    const FoldedAxis& row = rows.row;
    const int position = first - row.before;
    if (position >= row.quiet_begin && position + kLanes <= row.quiet_end) {
      return load(from + int64_t{position} * row.source_stride, row.source_stride, lanes, constant);
    }
    return Pack<T>::of([&](int i) {
      const int source = row.source(first + i);
      const bool reads = has(lanes, i) && source != PadAxis::kConstant;
      return reads ? from[int64_t{source} * row.source_stride] : constant;
    });
  }
};

template <Half F>
struct GradientChunk {
  PadRows rows;
  PadElements elements;
  const uint16_t* dy;
  uint16_t* dx;

  // A row of dx, and one of the rows of dy that read it.
  struct Reader {
    int64_t dx_offset = 0;
    int64_t dy_offset = 0;
    int64_t count = 1;  // Of all such rows.
  };

  __device__ void operator()(int64_t number) const {
    const auto spot = rows.chunks.spot(static_cast<int>(number));
    Reader reader = reader_of(spot.row, 0);
    const auto [first, lanes] = rows.chunks.columns(spot, reader.dx_offset);
    if (lanes == 0) return;
    Bounds<F> sums;
#pragma unroll 1
    for (int64_t i = 0; i < reader.count; ++i) {
      if (i > 0) reader = reader_of(spot.row, i);
      add_row(sums, dy + reader.dy_offset, static_cast<int>(first), lanes);
    }
    const int64_t step = rows.row.result_stride;
    const int64_t offset = reader.dx_offset + first * step;
    const auto exactly = [&](int lane) { return elements.gradient<F>(dy, offset + lane * step); };
    store(sums.round().settle(lanes, exactly), dx + offset, step, lanes);
  }

  [[nodiscard]] __device__ __forceinline__ Reader reader_of(int row, int64_t number) const {
    Reader reader;
#pragma unroll 1
    for (int a = rows.rank - 1; a >= 0; --a) {
      const FoldedAxis& axis = rows.outer[a];
      const int position = axis.results.take(row);
      int output = position + axis.before;
      if (position < axis.quiet_begin || position >= axis.quiet_end) {
        int count = 0;
#pragma unroll
        for (const Stretch& stretch : axis.stretches) count += stretch.readers(position)[1];
        int which = 0;
        if (number > 0) {
          which = static_cast<int>(number % count);
          number /= count;
        }
#pragma unroll
        for (const Stretch& stretch : axis.stretches) {
          const auto readers = stretch.readers(position);
          if (which >= 0) output = readers[0] + which;
          which -= readers[1];
        }
        reader.count *= count;
      }
      reader.dx_offset += int64_t{position} * axis.result_stride;
      reader.dy_offset += int64_t{output} * axis.source_stride;
    }
    return reader;
  }

  // Adds what one row of dy has for the positions from `first` on.
  __device__ __forceinline__ void add_row(Bounds<F>& sums, const uint16_t* from, int first,
                                          Lanes lanes) const {
    const FoldedAxis& row = rows.row;
    const int64_t stride = row.source_stride;
    if (first >= row.quiet_begin && first + kLanes <= row.quiet_end) {
      return sums.add(load(from + (first + row.before) * stride, stride, lanes));
    }
#pragma unroll 1
    for (const Stretch& stretch : row.stretches) {
      // A stretch that moves reads each position once, and one that stays reads one many times.
      const bool moves = stretch.step != 0;
      const int size = stretch.end - stretch.begin;
      const int lowest = stretch.source(stretch.step < 0 ? stretch.end - 1 : stretch.begin);
      const Lanes read = lanes & lanes_within(first - lowest, moves ? size : 1);
      const int output = stretch.readers(first)[0];
#pragma unroll 1
      for (int i = 0; read != 0 && i < (moves ? 1 : size); ++i) {
        sums.add(load(from + (output + i) * stride, stretch.step * stride, read));
      }
    }
  }
};

}  // namespace

void pad(const PadPlan& plan, const ConstView& x, uint64_t constant, const View& y,
         const Context& context) {
  const Queue queue("pad", x.device, context);
  with_width(size_of(x.dtype), [&]<class T>(T) {
    const auto* from = static_cast<const T*>(x.data);
    auto* to = static_cast<T*>(y.data);
    if (const auto rows = pad_rows<T>(plan, x, y)) {
      queue.for_each(rows->chunks.count(), PadChunk<T>{*rows, from, static_cast<T>(constant), to});
    } else {
      queue.for_each(element_count(y.shape),
                     PadElement<T>{{plan, x, y}, from, static_cast<T>(constant), to});
    }
  });
}

void pad_backward(const PadPlan& plan, const ConstView& dy, const View& dx,
                  const Context& context) {
  const Queue queue("pad", dx.device, context);
  const PadElements elements(plan, dy, dx);
  with_format(dx.dtype, [&]<class F>(F) {
    const auto* from = static_cast<const BitsOf<F>*>(dy.data);
    auto* to = static_cast<BitsOf<F>*>(dx.data);
    if constexpr (Half<F>) {
      if (const auto rows = pad_rows<uint16_t>(plan, dy, dx)) {
        return queue.for_each(rows->chunks.count(), GradientChunk<F>{*rows, elements, from, to});
      }
    }
    queue.for_each(element_count(dx.shape), GradientElement<F>{elements, from, to});
  });
}

}  // namespace halfulp::cuda
