#pragma once

// The one part of CUB that halfulp uses. Like the real one, it needs a barrier before its storage
// is used again.

#include <cuda_runtime.h>

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int kThreads, BlockScanAlgorithm>
class BlockScan {
 public:
  struct TempStorage {
    T inputs[kThreads];
  };

  explicit BlockScan(TempStorage& storage) : storage_(storage) {}

  void ExclusiveSum(T input, T& output, T& total) {
    storage_.inputs[threadIdx.x] = input;
    __syncthreads();
    total = 0;
    for (unsigned i = 0; i < kThreads; ++i) {
      if (i == threadIdx.x) output = total;
      total += storage_.inputs[i];
    }
  }

 private:
  TempStorage& storage_;
};

}  // namespace cub
