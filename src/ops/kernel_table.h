#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "core/checks.h"
#include "core/dtype.h"
#include "cpu/target.h"
#include "halfulp/array.h"

namespace halfulp {

// A row of an op's table: the kernel for some dtypes on one kind of device. Tables are plain
// constants, since static linking would drop kernels that register themselves.
template <class Function>
struct Kernel {
  DeviceType device;
  bool (*takes)(DType);
  Function* run;
};

// An op's table. A build without CUDA leaves out that row, and needs no definition of its kernel.
template <class Function>
static consteval auto on_devices(bool (*takes)(DType), Function* cpu,
                                 [[maybe_unused]] Function* cuda) {
  return std::array{
      Kernel<Function>{DeviceType::kCpu, takes, cpu},
#ifdef HALFULP_CUDA
      Kernel<Function>{DeviceType::kCuda, takes, cuda},
#endif
  };
}

// The table of an op that has no CUDA kernel.
template <class Function>
consteval auto on_cpu(bool (*takes)(DType), Function* cpu) {
  return std::array{Kernel<Function>{DeviceType::kCpu, takes, cpu}};
}

// The kernel for the device and dtype of the argument `name`, which is a well-formed view.
template <class Function, size_t kRows>
Function* find_kernel(const std::array<Kernel<Function>, kRows>& table, const Checks& check,
                      const char* name, const ConstView& view) {
  // Every call reports a bad HALFULP_CPU_TARGET, and not only those that reach a SIMD kernel.
  if (view.device.type == DeviceType::kCpu) cpu::current_target();
  for (const Kernel<Function>& kernel : table) {
    if (kernel.device == view.device.type && kernel.takes(view.dtype)) return kernel.run;
  }
  std::string dtypes;
  for (const Kernel<Function>& kernel : table) {
    for (int i = 0; i < kDTypeCount && kernel.device == view.device.type; ++i) {
      if (!kernel.takes(static_cast<DType>(i))) continue;
      dtypes.append(dtypes.empty() ? "" : ", ").append(name_of(static_cast<DType>(i)));
    }
  }
  if (dtypes.empty()) {
#ifdef HALFULP_CUDA
    check.fail(name, " is on device ", view.device, ", for which this op has no kernels");
#else
    check.fail(name, " is on device ", view.device,
               ", for which this build has no kernels: it was made without CUDA");
#endif
  }
  check.fail<TypeError>("the dtype of ", name, " must be one of ", dtypes, ", got ", view.dtype);
}

// The checks of a forward pass whose result has x's dtype. Returns its kernel.
template <class Table>
auto* check_forward(const Table& table, const Checks& check, const ConstView& x,
                    const Dims& y_shape, const View& y) {
  check.input("x", x);
  auto* kernel = find_kernel(table, check, "x", x);
  check.output("the result", y, y_shape, x.dtype, x.device);
  check.apart("the result", y, "x", x);
  return kernel;
}

// The checks of a backward pass, where dx stands for x. Returns its kernel.
template <class Table>
auto* check_backward(const Table& table, const Checks& check, const ConstView& dy,
                     const Dims& y_shape, const View& dx, const char* x_name = "x") {
  check.output("the gradient", dx);
  auto* kernel = find_kernel(table, check, x_name, dx);
  check.input("grad_out", dy, y_shape, dx.dtype, dx.device);
  check.apart("the gradient", dx, "grad_out", dy);
  return kernel;
}

}  // namespace halfulp
