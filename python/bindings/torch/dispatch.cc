// The kernels of `torch.ops.halfulp`, and the shortcut that plain calls take past the dispatcher.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <map>
#include <mutex>

#include "torch/internals.h"
#include "torch/op.h"

namespace halfulp::bindings::pytorch {
namespace {

using c10::DispatchKey;

std::mutex registering;
auto& registered_ops = *new std::map<std::string_view, const Op*>;

torch::jit::Stack stack_from(const Invocation& call) {
  torch::jit::Stack stack;
  stack.reserve(call.arrays.size() + call.parameters.size() + 1);
  for (const at::Tensor& array : call.arrays) {
    stack.push_back(array.defined() ? c10::IValue(array) : c10::IValue());
  }
  for (const Parameter& parameter : call.parameters) {
    if (const auto* list = std::get_if<Sizes>(&parameter)) {
      stack.emplace_back(c10::SymIntArrayRef(*list));
    } else if (const auto* number = std::get_if<c10::Scalar>(&parameter)) {
      stack.emplace_back(*number);
    } else {
      stack.emplace_back();
    }
  }
  stack.emplace_back(c10::IntArrayRef(call.order));
  return stack;
}

Tensors tensors_from(torch::jit::Stack&& stack) {
  Tensors tensors;
  for (c10::IValue& value : stack) tensors.push_back(std::move(value).toTensor());
  return tensors;
}

// Replaces an op's arguments, which are on top of the stack, with the results of compute(call).
template <class Compute>
void serve(const Op& op, torch::jit::Stack& stack, const Compute& compute) {
  const size_t count = op.handle.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> values = torch::jit::last(stack, count);
  Invocation call{&op};
  for (const c10::IValue& value : values.slice(0, op.array_count)) {
    call.arrays.push_back(value.isNone() ? at::Tensor() : value.toTensor());
  }
  for (const c10::IValue& value : values.slice(op.array_count, count - op.array_count - 1)) {
    Parameter& parameter = call.parameters.emplace_back();
    if (!value.isNone())
      parameter = value.isList() ? sizes_from(value) : Parameter(value.toScalar());
  }
  for (const c10::IValue& axis : values.back().toListRef()) call.order.push_back(axis.toInt());
  torch::jit::drop(stack, count);
  for (at::Tensor& result : compute(call)) stack.emplace_back(std::move(result));
}

struct DeviceKernel final : c10::OperatorKernel {
  explicit DeviceKernel(const Op& op) : op(op) {}

  void operator()(const c10::OperatorHandle& /*handle*/, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    serve(op, *stack, [](const Invocation& call) { return launch(call); });
  }

  const Op& op;
};

struct AutogradKernel final : c10::OperatorKernel {
  explicit AutogradKernel(const Op& op) : op(op) {}

  void operator()(const c10::OperatorHandle& /*handle*/, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const auto below_autograd = [keys](const Invocation& call) {
      const at::AutoDispatchBelowADInplaceOrView unrecorded;
      torch::jit::Stack arguments = stack_from(call);
      call.op->handle.redispatchBoxed(keys & c10::after_autograd_keyset, &arguments);
      return tensors_from(std::move(arguments));
    };
    serve(op, *stack, [&](Invocation& call) { return record(call, below_autograd); });
  }

  const Op& op;
};

c10::DispatchKeySet keys_of(const Tensors& arrays) {
  c10::DispatchKeySet keys;
  for (const at::Tensor& array : arrays) {
    if (array.defined()) keys = keys | array.key_set();  // An absent one has keys of its own.
  }
  return keys;
}

}  // namespace

Sizes sizes_from(const c10::IValue& list) {
  Sizes sizes;
  for (const c10::IValue& size : list.toListRef()) sizes.push_back(size.toSymInt());
  return sizes;
}

bool is_plain(const Invocation& call) {
  static constexpr c10::DispatchKeySet kPlain{
      DispatchKey::CPU,           DispatchKey::CUDA,           DispatchKey::AutogradCPU,
      DispatchKey::AutogradCUDA,  DispatchKey::AutocastCPU,    DispatchKey::AutocastCUDA,
      DispatchKey::BackendSelect, DispatchKey::ADInplaceOrView};
  const auto local = tls_local_dispatch_key_set();
  return kPlain.isSupersetOf(keys_of(call.arrays) | (local.included_ - local.excluded_));
}

Tensors run(Invocation& call) {
  // The profiler sees only what goes through the dispatcher.
  if (!is_plain(call) || at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    torch::jit::Stack stack = stack_from(call);
    call.op->handle.callBoxed(stack);
    return tensors_from(std::move(stack));
  }
  // As in the dispatcher, inference tensors and the insides of other kernels skip autograd.
  if (!keys_of(call.arrays).has(DispatchKey::AutogradFunctionality) ||
      tls_is_dispatch_key_excluded(DispatchKey::AutogradFunctionality)) {
    return launch(call);
  }
  return record(call, [](const Invocation& recorded) { return launch(recorded); });
}

const Op& op_named(std::string_view name) {
  const std::scoped_lock lock(registering);
  return *registered_ops.at(name);
}

void register_kernels(const Op& op) {
  {
    const std::scoped_lock lock(registering);
    registered_ops[op.name] = &op;
  }
  // This is never destroyed, since other threads may be inside a kernel while the process exits.
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "halfulp", std::nullopt, __FILE__, __LINE__);
  const auto add = [&](DispatchKey key, torch::CppFunction&& kernel) {
    library.impl(op.name.c_str(), torch::dispatch(key, std::move(kernel)));
  };
  add(DispatchKey::CompositeExplicitAutograd,
      torch::CppFunction::makeFromBoxedFunctor(std::make_unique<DeviceKernel>(op)));
  add(DispatchKey::Autograd,
      op.differentiable_arrays == 0
          ? torch::CppFunction::makeFallthrough()
          : torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(op)));
}

}  // namespace halfulp::bindings::pytorch
