#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <vector>

#include "core/checks.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/parallel.h"
#include "cpu/run_summer.h"
#include "cpu/streaming.h"
#include "cpu/tile_writer.h"
#include "numeric/exact_sum.h"
#include "ops/masked_select/cpu_chunks.h"
#include "ops/masked_select/kernels.h"
#include "ops/masked_select/simd.h"

namespace halfulp::cpu {
namespace {

using Tile = MaskChunks::Tile;
using enum MaskChunks::Operand;

template <class F>
int64_t plain_expand(const BitsOf<F>* packed, int64_t /*room*/, const uint8_t* mask, int64_t count,
                     BitsOf<F>* dx) {
  int64_t used = 0;
  for (int64_t i = 0; i < count; ++i)
    dx[i] = mask == nullptr || mask[i] != 0 ? sum_of_one<F>(packed[used++]) : 0;
  return used;
}

// Spreads elements of dy, whatever its stride, over the places that a mask selected.
template <class T>
class Expander {
 public:
  Expander(const MaskRuns<T>& runs, const ConstView& dy) : runs_(runs), dy_(dy) {}

  // Starts at dy[place], and returns the next place. A null mask is all true.
  int64_t operator()(int64_t place, const uint8_t* mask, int64_t count, T* to) {
    const int64_t step = dy_.strides[0];
    int64_t room = dy_.shape[0] - place;
    const T* from = static_cast<const T*>(dy_.data) + (room > 0 ? place * step : 0);
    if (step != 1 && room > 0) {
      room = std::min(room, mask == nullptr ? count : runs_.count(mask, count) + kSlack);
      Tiling<1>::Tile part{};
      part.loop.push_back({room, {step}});
      from = static_cast<const T*>(reader_.read(part, 0, from, sizeof(T)));
    }
    return place + runs_.expand(from, room, mask, count, to);
  }

 private:
  static constexpr int64_t kSlack = 32;  // Lets the kernel load whole vectors to the end.

  const MaskRuns<T>& runs_;
  const ConstView& dy_;
  TileReader reader_;
};

// When x is not broadcast, each element was selected at most once.
template <class T>
void expand(const MaskChunks& chunks, const MaskRuns<T>& runs, const ConstView& dy,
            const View& dx) {
  constexpr int64_t kWidth = sizeof(T);
  const bool streams = chunks.selects_rows() && is_worth_streaming(chunks.loop().size() * kWidth);
  chunks.share([&](Range mine, Range places) {
    Expander<T> expand_from(runs, dy);
    TileReader reader;
    TileWriter writer(dx.data, kWidth, streams);
    int64_t place = places.begin;
    for (int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
      chunks.for_each_tile(chunk, [&](Tile tile) {
        auto* to = static_cast<T*>(writer.open(tile, TileWriter::Need::kContiguous));
        if (chunks.selects_rows()) {
          std::memset(to, 0, tile.loop.size() * kWidth);
          chunks.for_each_selected_row(tile, [&](int64_t offset, int64_t length) {
            place = expand_from(place, nullptr, length, to + offset);
          });
        } else {
          place = expand_from(place, chunks.mask_of(tile, reader), tile.loop.size(), to);
        }
        writer.close();
      });
    }
  });
}

// Finds the place in dy of each selected element of the broadcast shape. It takes two bits of
// memory for each element.
class Places {
 public:
  explicit Places(const MaskChunks& chunks) : words_(ceil_div(chunks.loop().size(), 64)) {
    chunks.share([&](Range mine, Range /*places*/) {
      TileReader reader;
      for (int64_t chunk = mine.begin; chunk < mine.end; ++chunk) {
        chunks.for_each_tile(chunk, [&](const Tile& tile) {
          mark(tile.offsets[kIndex], chunks.mask_of(tile, reader), tile.loop.size());
        });
      }
    });
    int64_t place = 0;
    for (Word& word : words_) {
      word.first_place = place;
      place += std::popcount(word.selected);
    }
  }

  // The place of the first selected element from this one on.
  [[nodiscard]] int64_t place_of(int64_t element) const {
    const Word word = words_[element / 64];
    return word.first_place + std::popcount(word.selected & ((uint64_t{1} << (element % 64)) - 1));
  }

  // Calls visit(element - begin, place) for the selected ones.
  template <class Visit>
  void for_each_selected(Range elements, const Visit& visit) const {
    int64_t place = place_of(elements.begin);
    for (int64_t element = elements.begin; element < elements.end; element = (element | 63) + 1) {
      for (uint64_t rest = words_[element / 64].selected >> (element % 64); rest != 0;
           rest &= rest - 1) {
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

  // Returns eight bits, of which bit i is set if byte i of the mask is true.
  static uint64_t eight_bits(const uint8_t* mask) {
    static_assert(std::endian::native == std::endian::little);
    constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
    uint64_t bytes = 0;
    std::memcpy(&bytes, mask, sizeof(bytes));
    return ((((bytes & kLow) + kLow) | bytes) & ~kLow) * 0x0002040810204081 >> 56;
  }

  void mark(int64_t first, const uint8_t* mask, int64_t count) {
    for (int64_t i = 0; i < count;) {
      Word& word = words_[(first + i) / 64];
      const int64_t end = std::min(count, ((first + i) | 63) + 1 - first);
      uint64_t bits = 0;
      for (; i + 8 <= end; i += 8) bits |= eight_bits(mask + i) << ((first + i) % 64);
      for (; i < end; ++i) bits |= uint64_t{mask[i] != 0} << ((first + i) % 64);
      std::atomic_ref(word.selected).fetch_or(bits);  // Another thread's tile may end in it.
    }
  }

  std::vector<Word> words_;
};

// When x is broadcast, each element's gradient is the sum over its copies. This function expands
// the part of dy for every copy of a few elements into a buffer, and adds the copies in vectors.
template <class T>
void sum_expanded(const MaskChunks& chunks, const MaskRuns<T>& runs, const SumKernels& kernels,
                  const ConstView& dy, const View& dx) {
  const Places places(chunks);
  const Loop<3>& all = chunks.loop();
  Loop<3> kept = all;
  for (int a = 0; a < all.rank(); ++a) {
    if (all[a].stride[kX] == 0) kept[a].length = 1;
  }
  const int64_t copies = all.size() / kept.size();
  const Tiling tiles(kept, std::max<int64_t>(64, (1 << 15) / copies), TileShape::kInOrder);
  parallel_for(tiles.count(), 2 * tiles.tile_size() * copies, [&](int64_t begin, int64_t end) {
    Expander<T> expand_from(runs, dy);
    RunSummer summer(kernels);
    TileReader reader;
    Scratch scratch;
    auto* buffer = scratch.reserve<T>(tiles.tile_size() * copies);
    std::vector<RunSummer::Term> terms;
    for (int64_t i = begin; i < end; ++i) {
      Tile tile = tiles[i];
      for (int a = 0; a < all.rank(); ++a) {
        if (all[a].stride[kX] == 0) tile.loop[a].length = all[a].length;
      }
      const uint8_t* mask = chunks.mask_of(tile, reader);
      CopyLoop runs_of_dy = packing(tile.loop, kIndex);
      CopyLoop box;
      Loop<1> each_copy;
      for (int a = 0; a < all.rank(); ++a) {
        const int64_t length = tile.loop[a].length;
        const int64_t in_buffer = runs_of_dy[a].stride[0];
        all[a].stride[kX] == 0 ? each_copy.push_back({length, {in_buffer}})
                               : box.push_back({length, {all[a].stride[kX], in_buffer}});
      }
      runs_of_dy.merge();
      const bool has_runs = runs_of_dy[runs_of_dy.rank() - 1].stride[1] == 1;
      const int64_t run = has_runs ? runs_of_dy.pop_back().length : 1;
      runs_of_dy.for_each([&](const CopyLoop::Offsets& at) {
        const int64_t place = places.place_of(tile.offsets[kIndex] + at[1]);
        expand_from(place, mask + at[0], run, buffer + at[0]);
      });
      terms.clear();
      each_copy.for_each([&](const Loop<1>::Offsets& at) { terms.push_back({at[0]}); });
      summer.sum(box, buffer, terms, dx.data, tile.offsets[kX]);
    }
  });
}

// The sums of some neighbouring elements of dx. They are made together because their terms are
// neighbours in dy too.
struct SumBlock {
  static constexpr int64_t kLongest = 128;

  const Places& places;
  const Loop<1>& copies;
  int64_t run;    // If positive, the block has one sum, and each copy stands for this many terms.
  int64_t first;  // The first element's number in the broadcast shape.
  int64_t count;
  int64_t offset;  // The first element's offset in dx.
  int64_t stride;
};

template <class F, class T = BitsOf<F>>
void sum_block(const SumBlock& block, const ConstView& dy, const View& dx, Scratch& scratch) {
  auto* sums = scratch.reserve<Sum<F>>(block.count);
  std::uninitialized_fill_n(sums, block.count, Sum<F>{});
  const int64_t run = block.run;
  block.copies.for_each([&](const Loop<1>::Offsets& copy) {
    const int64_t first = block.first + copy[0];
    block.places.for_each_selected(
        {first, first + (run > 0 ? run : block.count)}, [&](int64_t i, int64_t place) {
          sums[run > 0 ? 0 : i].add(static_cast<const T*>(dy.data)[place * dy.strides[0]]);
        });
  });
  T* to = static_cast<T*>(dx.data) + block.offset;
  for (int64_t i = 0; i < block.count; ++i) to[i * block.stride] = sums[i].round();
}

// The same sums in scalar code, which visits only the selected copies, in row-major order.
void sum_selected(const MaskChunks& chunks, const ConstView& dy, const View& dx) {
  const auto sum = with_format(dx.dtype, []<class F>(F) { return &sum_block<F>; });
  const Places places(chunks);
  Loop<2> kept;
  Loop<1> copies;
  for (int a = 0; a < chunks.loop().rank(); ++a) {
    const auto [length, stride] = chunks.loop()[a];
    stride[kX] != 0 ? kept.push_back({length, {stride[kX], stride[kIndex]}})
                    : copies.push_back({length, {stride[kIndex]}});
  }
  kept.merge();
  copies.merge();
  // The last axis of the broadcast shape is either kept or copied, and is taken in runs.
  const Loop<2>::Axis row = kept[kept.rank() - 1];
  const int64_t block = row.stride[1] == 1 ? SumBlock::kLongest : 1;
  const int64_t run = copies[copies.rank() - 1].stride[0] == 1 ? copies.pop_back().length : 0;

  parallel_for(kept.size(), kScalarCost * copies.size(), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    kept.for_each_run(begin, end, [&](const Loop<2>::Offsets& at, int64_t count) {
      for (int64_t done = 0; done < count; done += block) {
        sum({places, copies, run, at[1] + done * row.stride[1], std::min(block, count - done),
             at[0] + done * row.stride[0], row.stride[0]},
            dy, dx, scratch);
      }
    });
  });
}

}  // namespace

void masked_select_backward(const Dims& shape, const ConstView& dy, const ConstView& mask,
                            const View& dx, const Context& /*context*/) {
  const auto expect_selected = [&](int64_t count) {
    Checks("masked_select").input("grad_out", dy, {count}, dx.dtype, dx.device);
  };
  const int64_t elements = element_count(shape);
  const int64_t size = element_count(dx.shape);
  with_format(dx.dtype, [&]<class F>(F) {
    const auto clear = [&] { std::fill_n(static_cast<BitsOf<F>*>(dx.data), size, 0); };
    if (elements == 0) {
      expect_selected(0);
      return clear();
    }
    MaskRuns<BitsOf<F>> runs{plain_count, nullptr, plain_expand<F>};
    if (const auto* simd = mask_kernels<BitsOf<F>>(dx.dtype)) runs = *simd;
    const MaskChunks chunks(shape, dx, mask, runs.count);
    expect_selected(chunks.selected());
    if (chunks.selected() == 0) return clear();
    if (elements == size) return expand(chunks, runs, dy, dx);
    if constexpr (Narrow<F>) {
      // A scalar sum costs little for a copy that was not selected, but much to round.
      const bool is_sparse = elements / 16 > chunks.selected() + 8 * size;
      const SumKernels* kernels = sum_kernels(dx.dtype);
      if (kernels != nullptr && !is_sparse && elements / size <= RunSummer::kMostTerms)
        return sum_expanded(chunks, runs, *kernels, dy, dx);
    }
    sum_selected(chunks, dy, dx);
  });
}

}  // namespace halfulp::cpu
