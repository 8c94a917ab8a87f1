#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/sub_ops.h>
#include <dlfcn.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <memory>

// Every name that the bridge takes from PyTorch's `impl`, `internal`, `detail` and `_ops`
// namespaces, and everything that differs among the releases that halfulp serves.
namespace at::native {
// Their header would add seconds to the compilation.
TORCH_API bool resize_output(const Tensor& output, IntArrayRef shape);
TORCH_API bool resize_output_symint(const Tensor& output, SymIntArrayRef shape);
}  // namespace at::native

namespace at::autocast {
// So would theirs.
TORCH_API bool is_autocast_enabled(DeviceType device_type);
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
}  // namespace at::autocast

namespace halfulp::bindings::pytorch {

using at::_ops::add__Tensor;  // NOLINT(bugprone-reserved-identifier)
using at::_ops::add_out;
using at::_ops::add_Tensor;
using at::_ops::div__Tensor;  // NOLINT(bugprone-reserved-identifier)
using at::_ops::div_out;
using at::_ops::div_Tensor;
using at::_ops::mul__Scalar;  // NOLINT(bugprone-reserved-identifier)
using at::_ops::mul__Tensor;  // NOLINT(bugprone-reserved-identifier)
using at::_ops::mul_out;
using at::_ops::mul_Tensor;
using at::_ops::sub__Tensor;  // NOLINT(bugprone-reserved-identifier)
using at::_ops::sub_out;
using at::_ops::sub_Tensor;
using at::detail::empty_strided_cpu;
using at::impl::torch_function_mode_enabled;
using at::internal::lazy_init_num_threads;
using at::native::resize_output;
using at::native::resize_output_symint;
using c10::impl::ExcludeDispatchKeyGuard;
using c10::impl::tls_is_dispatch_key_excluded;
using c10::impl::tls_local_dispatch_key_set;
using torch::autograd::impl::bump_version;
using torch::autograd::impl::gradient_edge;
using torch::autograd::impl::rebase_history;
using torch::autograd::impl::set_gradient_edge;

// Later releases count a node's references in the node itself.
#if __has_include(<torch/csrc/autograd/node.h>)
template <class T>
auto make_node() {
  return c10::make_intrusive<T>();
}
#else
template <class T>
auto make_node() {
  return std::shared_ptr<T>(new T, torch::autograd::deleteNode);
}
#endif

// Tells `torch.autograd.graph`'s creation hooks of a finished node, in releases that have them.
template <class NodePointer>
void announce([[maybe_unused]] const NodePointer& node) {
#if __has_include(<torch/csrc/autograd/node_creation_hook.h>)
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

// Later releases have no named tensors.
template <class Tensor>
bool has_names([[maybe_unused]] const Tensor& tensor) {
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

// Whether attention on tensors of three axes may run on the flash kernel.
inline constexpr bool kFlashesThreeAxes = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;

// Whether `torch.jit.trace` is running, and has not recorded the present call.
inline bool is_unseen_by_tracer() {
  return tls_local_dispatch_key_set().included_.has(c10::DispatchKey::Tracer);
}

// It has no memory. PyTorch lets a few ops, such as `dot`, see it before it is given any.
inline bool is_zero_tensor(const at::Tensor& tensor) { return tensor._is_zerotensor(); }

// Whether PyTorch has made this tensor of a Python number.
inline bool is_wrapped_number(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// This comes through PyTorch's C interface, so that the bridge needs no CUDA headers.
inline void* current_cuda_stream(int device) {
  static const auto get = reinterpret_cast<int32_t (*)(int32_t, void**)>(dlsym(
      dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  void* stream = nullptr;
  TORCH_CHECK(get != nullptr && get(device, &stream) == 0, "halfulp: PyTorch gave no CUDA stream");
  return stream;
}

}  // namespace halfulp::bindings::pytorch
