#include <cub/block/block_scan.cuh>

#include "core/checks.h"
#include "core/dtype.h"
#include "cuda/chunks.h"
#include "cuda/team.h"
#include "numeric/exact_sum.h"
#include "ops/masked_select/kernels.h"

// A tile is one chunk of the broadcast shape for each thread of a block, in row-major order. One
// kernel counts what each tile selects, a second turns the counts into starts, and a third scans
// within the tiles and moves the elements.
namespace halfulp::cuda {
namespace {

using Chunk = Chunks<2>::Chunk;  // Of x or dx, and the mask.

struct Mask {
  Chunks<2> chunks;
  const uint8_t* data;
  int64_t tiles = ceil_div(chunks.count(), kThreads);

  [[nodiscard]] __device__ Lanes selected(const Chunk& chunk) const {
    if (chunk.lanes == 0) return 0;
    if (chunks.step(1) == 0) return data[chunk.at[1]] != 0 ? chunk.lanes : 0;
    const Pack<uint8_t> bytes = chunks.load(chunk, 1, data);
    // Sets the top bit of each byte that is not zero, and multiplies those four bits together.
    const auto four_lanes = [](uint32_t word) {
      const uint32_t tops = (((word & 0x7F7F7F7F) + 0x7F7F7F7F) | word) & 0x80808080;
      return (tops >> 7) * 0x01020408 >> 24;
    };
    return four_lanes(bytes.words[0]) | four_lanes(bytes.words[1]) << 4;
  }
};

// What one thread knows of a tile.
struct Selection {
  int64_t tile;
  Chunk chunk;
  Lanes lanes;
  int before;  // How many the tile's earlier chunks select.
  int total;
};

template <class Action>
struct EachTile {
  Mask mask;
  Action action;

  __device__ void operator()() const {
    using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
#pragma unroll 1
    for (int64_t tile = blockIdx.x; tile < mask.tiles; tile += gridDim.x) {
      const int64_t number = tile * kThreads + threadIdx.x;
      Selection mine{tile, number < mask.chunks.count() ? mask.chunks[number] : Chunk{}, 0, 0, 0};
      mine.lanes = mask.selected(mine.chunk);
      Scan(storage).ExclusiveSum(__popc(mine.lanes), mine.before, mine.total);
      action(mask.chunks, mine);
      __syncthreads();  // Before the next tile writes to shared memory.
    }
  }
};

struct Count {
  int64_t* counts;

  __device__ void operator()(const Chunks<2>& /*chunks*/, const Selection& mine) const {
    if (threadIdx.x == 0) counts[mine.tile] = mine.total;
  }
};

// For one block, which is enough: there is one count for each 2048 elements.
struct CountsToStarts {
  static constexpr int kEach = 16;

  int64_t* counts;  // The total goes after them.
  int64_t tiles;

  __device__ void operator()() const {
    using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
    int64_t earlier = 0;
#pragma unroll 1
    for (int64_t round = 0; round <= tiles; round += kEach * kThreads) {
      const int64_t first = round + kEach * threadIdx.x;
      Array<int, kEach> mine;
      int sum = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        sum += mine[i] = first + i < tiles ? static_cast<int>(counts[first + i]) : 0;
      }
      int before = 0;
      int total = 0;
      Scan(storage).ExclusiveSum(sum, before, total);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (first + i <= tiles) counts[first + i] = earlier + before;
        before += mine[i];
      }
      earlier += total;
      __syncthreads();
    }
  }
};

// Where each tile's elements start in the result, and then its length.
const int64_t* find_starts(Queue& queue, const Mask& mask) {
  auto* starts = queue.scratch<int64_t>(mask.tiles + 1);
  queue.launch(mask.tiles, EachTile<Count>{mask, {starts}});
  queue.launch(1, CountsToStarts{starts, mask.tiles});
  return starts;
}

// Packs a tile in shared memory, at the phase that it will have in y, and writes out whole vectors.
template <class T>
struct Compress {
  static constexpr int kInVector = sizeof(uint4) / sizeof(T);

  const int64_t* starts;
  const T* x;
  T* y;

  __device__ void operator()(const Chunks<2>& chunks, const Selection& mine) const {
    __shared__ Array<uint4, kThreads * kLanes / kInVector + 1> memory;
    T* packed = reinterpret_cast<T*>(&memory);
    T* to = y + starts[mine.tile];
    const int phase = static_cast<int>(reinterpret_cast<uintptr_t>(to) / sizeof(T) % kInVector);
    if (mine.lanes != 0) {
      const Pack<T> values = chunks.load(mine.chunk, 0, x);
      int place = phase + mine.before;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        if (has(mine.lanes, i)) packed[place++] = values[i];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int i = thread_in_block(); i * kInVector < phase + mine.total; i += kThreads) {
      const Range vector{i * kInVector - phase, (i + 1) * kInVector - phase};
      const Range within = intersect(vector, {0, mine.total});
      if (within.size() == kInVector) {
        // nvcc splits a plain store here into four.
        __stwb(reinterpret_cast<uint4*>(to + within.begin), memory[i]);
        continue;
      }
#pragma unroll 1
      for (int64_t k = within.begin; k < within.end; ++k) to[k] = packed[k + phase];
    }
  }
};

// Reads nothing past its end, since its length is checked only when the kernels have run.
template <class F>
struct PackedGradient {
  const BitsOf<F>* data;
  int64_t stride;
  int64_t length;

  __device__ BitsOf<F> operator[](int64_t place) const {
    return place < length ? data[place * stride] : 0;
  }
};

// When x is not broadcast, each element was selected at most once.
template <class F>
struct Expand {
  const int64_t* starts;
  PackedGradient<F> dy;
  BitsOf<F>* dx;

  __device__ void operator()(const Chunks<2>& chunks, const Selection& mine) const {
    using Values = Pack<BitsOf<F>>;
    int64_t place = starts[mine.tile] + mine.before;
    const auto terms = Values::of([&](int i) { return has(mine.lanes, i) ? dy[place++] : 0; });
    chunks.store(mine.chunk, Values::of([&](int i) { return sum_of_one<F>(terms[i]); }), dx);
  }
};

// For each chunk, the place of its first selected element above the bits of its lanes.
struct ListPlaces {
  const int64_t* starts;
  uint64_t* places;

  __device__ void operator()(const Chunks<2>& /*chunks*/, const Selection& mine) const {
    if (mine.chunk.lanes == 0) return;
    places[mine.tile * kThreads + threadIdx.x] =
        static_cast<uint64_t>(starts[mine.tile] + mine.before) << kLanes | mine.lanes;
  }
};

// When x is broadcast, each element gathers from its copies: alone, or with a block if they are
// many.
template <class F>
struct Gather {
  Chunks<2> kept;    // In dx, and in the broadcast shape.
  Chunks<1> copies;  // In the broadcast shape.
  Divider row_length;
  int64_t chunks_per_row;
  const uint64_t* places;
  PackedGradient<F> dy;
  BitsOf<F>* dx;

  [[nodiscard]] HALFULP_PORTABLE bool by_blocks() const { return copies.count() >= kThreads; }

  __device__ void operator()() const {
    const int members = by_blocks() ? kThreads : 1;
    const int member = thread_in_block() % members;
#pragma unroll 1
    for (int64_t i = thread_in_grid() / members; i < kept.count();
         i += threads_in_grid() / members) {
      const auto at = kept[i].at;
      Sum<F> sum;
#pragma unroll 1
      for (int64_t copy = member; copy < copies.count(); copy += members) {
        int64_t row = at[1] + copies[copy].at[0];
        const int64_t column = row_length.take(row);
        const uint64_t entry = places[row * chunks_per_row + column / kLanes];
        const auto lane = static_cast<int>(column % kLanes);
        if (!has(entry, lane)) continue;
        sum.add(dy[static_cast<int64_t>(entry >> kLanes) + __popc(entry & ((1 << lane) - 1))]);
      }
      if (by_blocks()) merge_in_block(sum);
      if (member == 0) dx[at[0]] = sum.round();
    }
  }
};

template <class F>
void gather(Queue& queue, const Dims& shape, const Mask& mask, int64_t row_length,
            const int64_t* starts, const PackedGradient<F>& dy, const View& dx) {
  auto* places = queue.scratch<uint64_t>(mask.chunks.count());
  queue.launch(mask.tiles, EachTile<ListPlaces>{mask, {starts, places}});
  const Dims in_shape = contiguous_strides(shape);
  const Dims in_dx = broadcast_strides(dx.shape, dx.strides, shape);
  Loop<2> kept;
  Loop<1> copies;
  for (int a = 0; a < shape.size(); ++a) {
    in_dx[a] != 0 ? kept.push_back({shape[a], {in_dx[a], in_shape[a]}})
                  : copies.push_back({shape[a], {in_shape[a]}});
  }
  const Gather<F> body{Chunks<2>::elements(kept),
                       Chunks<1>::in_order(copies, 1),
                       Divider(row_length),
                       ceil_div(row_length, kLanes),
                       places,
                       dy,
                       static_cast<BitsOf<F>*>(dx.data)};
  queue.launch(body.by_blocks() ? kept.size() : ceil_div(kept.size(), kThreads), body);
}

}  // namespace

View masked_select(const Dims& shape, const ConstView& x, const ConstView& mask_view,
                   const Allocator& allocate, const Context& context) {
  Queue queue("masked_select", x.device, context);
  const Mask mask{Chunks<2>::in_order(loop_over(shape, x, mask_view)),
                  static_cast<const uint8_t*>(mask_view.data)};
  const int64_t* starts = find_starts(queue, mask);
  const int64_t count = queue.read(starts + mask.tiles);
  const View y{allocate(count), x.dtype, {count}, {1}, x.device};
  if (count == 0) return y;
  with_width(size_of(x.dtype), [&]<class T>(T) {
    const Compress<T> compress{starts, static_cast<const T*>(x.data), static_cast<T*>(y.data)};
    queue.launch(mask.tiles, EachTile<Compress<T>>{mask, compress});
  });
  return y;
}

void masked_select_backward(const Dims& shape, const ConstView& dy, const ConstView& mask_view,
                            const View& dx, const Context& context) {
  Queue queue("masked_select", dx.device, context);
  Loop<2> loop = loop_over(shape, dx, mask_view);
  loop.merge();
  const Mask mask{Chunks<2>::in_order(loop), static_cast<const uint8_t*>(mask_view.data)};
  const int64_t* starts = find_starts(queue, mask);
  with_format(dx.dtype, [&]<class F>(F) {
    const bool is_vector = dy.shape.size() == 1;
    const PackedGradient<F> packed{static_cast<const BitsOf<F>*>(dy.data),
                                   is_vector ? dy.strides[0] : 0, is_vector ? dy.shape[0] : 0};
    auto* result = static_cast<BitsOf<F>*>(dx.data);
    if (mask.tiles == 0) {
      queue.zero(result, element_count(dx.shape) * size_of(dx.dtype));
    } else if (element_count(shape) == element_count(dx.shape)) {
      queue.launch(mask.tiles, EachTile<Expand<F>>{mask, {starts, packed, result}});
    } else {
      gather(queue, shape, mask, loop[loop.rank() - 1].length, starts, packed, dx);
    }
  });
  const int64_t count = queue.read(starts + mask.tiles);
  Checks("masked_select").input("grad_out", dy, {count}, dx.dtype, dx.device);
}

}  // namespace halfulp::cuda
