#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/dtype.h"
#include "cpu/parallel.h"
#include "cpu/slow_paths.h"
#include "cpu/target.h"
#include "described_call.h"
#include "halfulp/runtime.h"
#include "kernels/kernels.h"
#include "phi/ops.h"

namespace halfulp::bindings {
namespace {

// ValueError is a std::invalid_argument, which nanobind translates by itself.
void translate_type_error(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const TypeError& type_error) {
    PyErr_SetString(PyExc_TypeError, type_error.what());
  }
}

nb::list supported_ops() {
  nb::list rows;
  for (const SupportedKernel& kernel : supported_kernels()) {
    rows.append(nb::make_tuple(kernel.op, name_of(kernel.device), name_of(kernel.dtype)));
  }
  return rows;
}

nb::dict kernel_addresses() {
  nb::dict by_name;
  for (const Kernels& family :
       {attention_kernels(), elementwise_kernels(), indexed_kernels(), movement_kernels(),
        norm_kernels(), pointwise_kernels(), pool_kernels(), product_kernels(), reduction_kernels(),
        resampling_kernels(), softmax_kernels(), update_kernels()}) {
    for (const auto& [name, kernel] : family) {
      by_name[name.c_str()] = reinterpret_cast<uintptr_t>(kernel);
    }
  }
  return by_name;
}

nb::dict slow_path_counts() {
  const cpu::SlowPathCounts counts = cpu::slow_path_counts();
  nb::dict by_name;
  for (size_t i = 0; i < counts.size(); ++i) by_name[cpu::kSlowPathNames[i]] = counts[i];
  return by_name;
}

void bind_runtime(nb::module_& module) {
  nb::list dtypes;
  for (int i = 0; i < kDTypeCount; ++i) dtypes.append(name_of(static_cast<DType>(i)));
  module.attr("DTYPES") = nb::tuple(dtypes);
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("VERSION") = HALFULP_VERSION;
  module.def("cpu_targets", cpu_targets);
  module.def("cpu_target", cpu_target);
  module.def("set_cpu_target", cpu::set_target);
  module.def("thread_count", cpu::thread_count);
  module.def("supported_ops", supported_ops);
  module.def("slow_path_counts", slow_path_counts);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::register_exception_translator(translate_type_error);
  bind_runtime(module);
  module.attr("KEEP_LENGTH") = kKeepLength;
  module.attr("KERNELS") = kernel_addresses();
  module.def("run", run);
  module.def("plan", plan);
  module.def("add_paddle_kernels", phi::add_kernels);
}

}  // namespace halfulp::bindings
