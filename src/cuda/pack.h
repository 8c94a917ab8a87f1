#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/queue.h"

// A thread works on eight elements at a time, which in a half format is one 16-byte access.
namespace halfulp::cuda {

inline constexpr int kLanes = 8;

// A set of lanes, with a bit for each.
using Lanes = unsigned;
inline constexpr Lanes kAllLanes = (1 << kLanes) - 1;

__device__ inline bool has(Lanes lanes, int lane) { return (lanes >> lane & 1) != 0; }
__device__ inline int first_of(Lanes lanes) { return __ffs(static_cast<int>(lanes)) - 1; }

// The lanes i for which first + i is in [0, limit).
template <class Int>
__device__ Lanes lanes_within(Int first, Int limit) {
  const auto below = [](Int n) { return (1U << portable::clamp<Int>(n, 0, kLanes)) - 1; };
  return below(limit - first) & ~below(-first);
}

// The bits of eight elements, in registers. To stay there, only unrolled loops may index them.
template <class T>
struct Pack {
  static constexpr int kWords = 2 * sizeof(T);
  static constexpr int kAlignment = sizeof(T) == 1 ? 8 : 16;

  Array<uint32_t, kWords> words;

  // Of element(lane) for each lane.
  template <class Element>
  __device__ __forceinline__ static Pack of(const Element& element) {
    Array<T, kLanes> elements;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) elements[i] = element(i);
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const int byte = i * static_cast<int>(sizeof(T));
      pack.words[byte / 4] |= static_cast<uint32_t>(elements[i]) << (byte % 4 * 8);
      if constexpr (sizeof(T) == 8) pack.words[2 * i + 1] = elements[i] >> 32;
    }
    return pack;
  }

  __device__ __forceinline__ static Pack all(T element) {
    return of([&](int) { return element; });
  }

  __device__ __forceinline__ T operator[](int lane) const {
    const int byte = lane * static_cast<int>(sizeof(T));
    if constexpr (sizeof(T) == 8) {
      return words[2 * lane] | T{words[2 * lane + 1]} << 32;
    } else {
      return static_cast<T>(words[byte / 4] >> (byte % 4 * 8));
    }
  }

  // These two take a lane that is known only at run time.
  [[nodiscard]] __device__ __forceinline__ T at(int lane) const {
    T element = 0;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) element = i == lane ? (*this)[i] : element;
    return element;
  }
  [[nodiscard]] __device__ __forceinline__ Pack with(int lane, T element) const {
    return of([&](int i) { return i == lane ? element : (*this)[i]; });
  }
};

using Halves = Pack<uint16_t>;

template <class T>
__device__ bool is_aligned(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % Pack<T>::kAlignment == 0;
}

// How many elements lie between the start of an aligned pack and an address.
template <class T>
HALFULP_PORTABLE int phase_of(const T* address) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) / sizeof(T) % kLanes);
}

template <class T>
__device__ __forceinline__ Pack<T> load_aligned(const T* first) {
  Pack<T> pack;
  if constexpr (sizeof(T) == 1) {
    const uint2 part = *reinterpret_cast<const uint2*>(first);
    pack.words[0] = part.x;
    pack.words[1] = part.y;
  } else {
#pragma unroll
    for (int i = 0; i < Pack<T>::kWords; i += 4) {
      const uint4 part = reinterpret_cast<const uint4*>(first)[i / 4];
      pack.words[i] = part.x;
      pack.words[i + 1] = part.y;
      pack.words[i + 2] = part.z;
      pack.words[i + 3] = part.w;
    }
  }
  return pack;
}

template <class T>
__device__ __forceinline__ void store_aligned(const Pack<T>& pack, T* first) {
  const auto& words = pack.words;
  if constexpr (sizeof(T) == 1) {
    *reinterpret_cast<uint2*>(first) = uint2{words[0], words[1]};
  } else {
#pragma unroll
    for (int i = 0; i < Pack<T>::kWords; i += 4) {
      reinterpret_cast<uint4*>(first)[i / 4] =
          uint4{words[i], words[i + 1], words[i + 2], words[i + 3]};
    }
  }
}

// Lane i is first[i * step]. The lanes that are left out touch no memory, and hold `other`.
// A step of 1 has its own case, in which the addresses cost no instructions.
template <class T, class Step>
__device__ __forceinline__ Pack<T> load(const T* first, Step step, Lanes lanes, T other = 0) {
  if (step != 1) {
    return Pack<T>::of([&](int i) { return has(lanes, i) ? first[int64_t{i} * step] : other; });
  }
  if (lanes == kAllLanes && is_aligned(first)) return load_aligned(first);
  return Pack<T>::of([&](int i) { return has(lanes, i) ? first[i] : other; });
}

template <class T, class Step>
__device__ __forceinline__ void store(const Pack<T>& pack, T* first, Step step, Lanes lanes) {
  const auto store_each = [&](int64_t stride) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (has(lanes, i)) first[i * stride] = pack[i];
    }
  };
  if (step != 1) return store_each(step);
  if (lanes == kAllLanes && is_aligned(first)) return store_aligned(pack, first);
  store_each(1);
}

}  // namespace halfulp::cuda
