#pragma once

#include <string>
#include <vector>

#include "halfulp/array.h"

namespace halfulp {

/// The SIMD targets that this build and this processor share, best first. The last is "scalar".
/// All give the same bits.
HALFULP_API std::vector<std::string> cpu_targets();

/// The target in use: the one that HALFULP_CPU_TARGET names at first use, or else the best. If
/// that name is not in cpu_targets(), this throws ValueError, as does every op on the CPU.
HALFULP_API std::string cpu_target();

struct SupportedKernel {
  std::string op;  ///< Such as "avg_pool" or "avg_pool_backward".
  DeviceType device;
  DType dtype;
};

/// Every kernel in this build.
HALFULP_API std::vector<SupportedKernel> supported_kernels();

}  // namespace halfulp
