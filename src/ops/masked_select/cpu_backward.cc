#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "core/checks.h"
#include "core/dtype.h"
#include "numeric/exact_sum.h"
#include "ops/masked_select/cpu_chunks.h"
#include "ops/masked_select/kernels.h"

namespace halfulp::cpu {
namespace {

// `count` elements that are `step` apart, side by side.
template <class T>
const T* contiguous(const T* data, int64_t step, int64_t count, Scratch& scratch) {
  if (step == 1 || count == 0) return data;
  T* packed = scratch.reserve<T>(count);
  copy_line(packed, 1, data, step, count);
  return packed;
}

template <class F>
int64_t plain_expand(const BitsOf<F>* packed, int64_t /*room*/, const uint8_t* mask, int64_t count,
                     BitsOf<F>* dx) {
  int64_t used = 0;
  for (int64_t i = 0; i < count; ++i) dx[i] = mask[i] != 0 ? sum_of_one<F>(packed[used++]) : 0;
  return used;
}

// When x is not broadcast, each element was selected at most once.
template <class F, class T = BitsOf<F>>
void expand(const MaskChunks& chunks, const MaskRuns<T>& runs, const ConstView& dy,
            const View& dx) {
  static constexpr auto kAllTrue = [] {
    std::array<uint8_t, 4096> mask{};
    mask.fill(1);
    return mask;
  }();
  chunks.share([&](Range mine, Range /*elements*/, Range places) {
    std::array<Scratch, 2> scratch;
    const auto expand_part = [&](const uint8_t* mask, int64_t count, T* to) {
      const int64_t room = dy.strides[0] == 1 ? places.size() : runs.count(mask, count);
      const T* from = static_cast<const T*>(dy.data) + places.begin * dy.strides[0];
      T* results = chunks.is_contiguous() ? to : scratch[0].reserve<T>(count);
      places.begin += runs.expand(contiguous(from, dy.strides[0], room, scratch[1]), room, mask,
                                  count, results);
      if (results != to) chunks.unpack(results, count, to);
    };
    chunks.for_each_run(mine, [&](const MaskChunks::Run& run) {
      T* to = static_cast<T*>(dx.data) + run.offset;
      if (!chunks.uniform()) return expand_part(run.mask, run.count, to);
      const T zero = 0;
      if (*run.mask == 0) return copy_line(to, chunks.x_step(), &zero, 0, run.count);
      for (int64_t done = 0; done < run.count; done += std::ssize(kAllTrue)) {
        expand_part(kAllTrue.data(), std::min(run.count - done, std::ssize(kAllTrue)),
                    to + done * chunks.x_step());
      }
    });
  });
}

// Where each selected element of the broadcast shape went, in two bits an element.
class Places {
 public:
  Places(const MaskChunks& chunks, int64_t size) : words_(ceil_div(size, 64)) {
    chunks.share([&](Range mine, Range elements, Range places) {
      int64_t element = elements.begin;
      chunks.for_each_run(mine, [&](const MaskChunks::Run& run) {
        const int64_t step = chunks.uniform() ? 0 : 1;
        for (int64_t i = 0; i < run.count; ++i, ++element) {
          words_[element / 64].selected |= uint64_t{run.mask[i * step] != 0} << (element % 64);
        }
      });
      for (int64_t word = elements.begin / 64; word < ceil_div(elements.end, 64); ++word) {
        words_[word].first_place = places.begin;
        places.begin += std::popcount(words_[word].selected);
      }
    });
  }

  // Calls visit(element - begin, place) for the selected ones.
  template <class Visit>
  void for_each_selected(Range elements, const Visit& visit) const {
    for (int64_t element = elements.begin; element < elements.end; element = (element | 63) + 1) {
      const Word word = words_[element / 64];
      const uint64_t earlier = (uint64_t{1} << (element % 64)) - 1;
      int64_t place = word.first_place + std::popcount(word.selected & earlier);
      for (uint64_t rest = word.selected >> (element % 64); rest != 0; rest &= rest - 1) {
        const int64_t selected = element + std::countr_zero(rest);
        if (selected >= elements.end) return;
        visit(selected - elements.begin, place++);
      }
    }
  }

 private:
  struct Word {
    uint64_t selected = 0;
    int64_t first_place = 0;
  };

  std::vector<Word> words_;
};

// When x is broadcast, each element gathers from all its copies, in row-major order.
template <class F, class T = BitsOf<F>>
void gather(const MaskChunks& chunks, const Dims& shape, const ConstView& dy, const View& dx) {
  constexpr int64_t kBlock = 128;  // Neighbours gather together, since their terms are neighbours.
  const Places places(chunks, element_count(shape));
  const Dims in_shape = contiguous_strides(shape);
  const Dims in_dx = broadcast_strides(dx.shape, dx.strides, shape);
  Loop<2> kept;
  Loop<1> copies;
  for (int a = 0, missing = shape.size() - dx.shape.size(); a < shape.size(); ++a) {
    const bool is_kept = a >= missing && dx.shape[a - missing] != 1;
    is_kept ? kept.push_back({shape[a], {in_dx[a], in_shape[a]}})
            : copies.push_back({shape[a], {in_shape[a]}});
  }
  kept.merge();
  copies.merge();
  // The last axis of the broadcast shape is either kept or copied, and is taken in runs.
  const Loop<2>::Axis row = kept[kept.rank() - 1];
  const int64_t block = row.stride[1] == 1 ? kBlock : 1;
  const int64_t run = copies[copies.rank() - 1].stride[0] == 1 ? copies.pop_back().length : 0;

  parallel_for(kept.size(), kScalarCost * copies.size(), [&](int64_t begin, int64_t end) {
    std::vector<Sum<F>> sums;
    kept.for_each_run(begin, end, [&](const Loop<2>::Offsets& at, int64_t count) {
      for (int64_t done = 0; done < count; done += block) {
        sums.assign(std::min(block, count - done), {});
        copies.for_each([&](const Loop<1>::Offsets& copy) {
          const int64_t first = at[1] + done * row.stride[1] + copy[0];
          places.for_each_selected(
              {first, first + (run > 0 ? run : std::ssize(sums))}, [&](int64_t i, int64_t place) {
                sums[run > 0 ? 0 : i].add(static_cast<const T*>(dy.data)[place * dy.strides[0]]);
              });
        });
        T* to = static_cast<T*>(dx.data) + at[0] + done * row.stride[0];
        for (int64_t i = 0; i < std::ssize(sums); ++i) to[i * row.stride[0]] = sums[i].round();
      }
    });
  });
}

}  // namespace

void masked_select_backward(const Dims& shape, const ConstView& dy, const ConstView& mask,
                            const View& dx, const Context& /*context*/) {
  with_format(dx.dtype, [&]<class F>(F) {
    MaskRuns<BitsOf<F>> runs{plain_count, nullptr, plain_expand<F>};
    if constexpr (Half<F>) {
      if (const auto* simd = mask_kernels(dx.dtype)) runs = *simd;
    }
    const MaskChunks chunks(shape, dx, mask, runs.count);
    Checks("masked_select").input("grad_out", dy, {chunks.selected()}, dx.dtype, dx.device);
    const int64_t size = element_count(dx.shape);
    if (element_count(shape) == size) return expand<F>(chunks, runs, dy, dx);
    if (chunks.selected() > 0) return gather<F>(chunks, shape, dy, dx);
    std::fill_n(static_cast<BitsOf<F>*>(dx.data), size, 0);
  });
}

}  // namespace halfulp::cpu
