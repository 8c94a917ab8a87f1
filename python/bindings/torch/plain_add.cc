// A plain `add` is so frequent that even boxing its arguments for a hook would show. These hooks
// take them as they come, and box only a call that halfulp may want.

#include <torch/library.h>

#include "torch/drop_in.h"
#include "torch/internals.h"

namespace halfulp::bindings::pytorch {
namespace {

// The hook has replaced PyTorch's autograd kernel only for the CPU, so AutogradOther still leads to
// it. Leaving out BackendSelect spares the call a second hook.
template <bool kIsAtAutograd>
c10::DispatchKeySet keys_past_hook(c10::DispatchKeySet keys) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  if (!kIsAtAutograd) return keys & kBelow;
  return (keys & c10::after_autograd_keyset)
      .remove(DispatchKey::BackendSelect)
      .add(DispatchKey::AutogradOther);
}

// `Self` is not const in an op that works in place, and `Out` is there in an `out=` form.
template <class Aten, bool kIsAtAutograd, class Self, class... Out>
auto addition_hook(c10::DispatchKeySet keys, Self& x, const at::Tensor& other,
                   const c10::Scalar& alpha, Out&... out)
    -> decltype(Aten::call(x, other, alpha, out...)) {
  constexpr bool kIsInPlace = !std::is_const_v<Self>;
  if (is_plain_addition(x, other, alpha, kIsInPlace)) {
    return Aten::redispatch(keys_past_hook<kIsAtAutograd>(keys), x, other, alpha, out...);
  }
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(Aten::name, Aten::overload_name);
  torch::jit::Stack stack{x, other, alpha, out...};
  run_hook(handle, kIsAtAutograd, keys, stack);
  if constexpr (kIsInPlace) {
    return x;
  } else if constexpr (sizeof...(Out) > 0) {
    return (out, ...);
  } else {
    return std::move(stack[0]).toTensor();
  }
}

template <class Aten, class Self = const at::Tensor, class... Out>
torch::CppFunction addition_hook_at(c10::DispatchKey key) {
  using Hook = decltype(Aten::redispatch);
  // An `out=` form has no hook at autograd's key.
  if constexpr (sizeof...(Out) == 0) {
    if (key == c10::DispatchKey::AutogradCPU)
      return torch::CppFunction(
          c10::CompileTimeFunctionPointer<Hook, addition_hook<Aten, true, Self>>());
  }
  return torch::CppFunction(
      c10::CompileTimeFunctionPointer<Hook, addition_hook<Aten, false, Self, Out...>>());
}

}  // namespace

std::optional<torch::CppFunction> unboxed_hook(std::string_view name, c10::DispatchKey key) {
  using at::Tensor;
  if (key != c10::DispatchKey::AutogradCPU && key != c10::DispatchKey::BackendSelect)
    return std::nullopt;
  if (name == "aten::add.Tensor") return addition_hook_at<add_Tensor>(key);
  if (name == "aten::sub.Tensor") return addition_hook_at<sub_Tensor>(key);
  if (name == "aten::add_.Tensor") return addition_hook_at<add__Tensor, Tensor>(key);
  if (name == "aten::sub_.Tensor") return addition_hook_at<sub__Tensor, Tensor>(key);
  if (name == "aten::add.out") return addition_hook_at<add_out, const Tensor, Tensor>(key);
  if (name == "aten::sub.out") return addition_hook_at<sub_out, const Tensor, Tensor>(key);
  return std::nullopt;
}

}  // namespace halfulp::bindings::pytorch
