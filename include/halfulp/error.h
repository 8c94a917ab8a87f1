#pragma once

#include <stdexcept>

#include "halfulp/export.h"

namespace halfulp {

// Messages start with the op's name. Running out of memory throws std::bad_alloc.

/// An array has a dtype that the op does not take.
class HALFULP_API TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// An argument has a value, shape or device that the op does not take.
class HALFULP_API ValueError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// CUDA reported an error, which may come from earlier work on the device.
class HALFULP_API CudaError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace halfulp
