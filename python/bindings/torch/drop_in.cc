// The hooks, and the dispatch keys at which each op gets one.

#include "torch/drop_in.h"

#include <torch/library.h>

#include <bit>

#include "torch/escapes.h"
#include "torch/hooked.h"
#include "torch/internals.h"

namespace halfulp::bindings::pytorch {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

constexpr std::array kKeys{DispatchKey::CompositeImplicitAutograd,
                           DispatchKey::FuncTorchDynamicLayerFrontMode,
                           DispatchKey::FuncTorchBatched,
                           DispatchKey::AutogradCPU,
                           DispatchKey::AutogradCUDA,
                           DispatchKey::Python,
                           DispatchKey::BackendSelect};

void pass_on(const Hooked& hooked, Place place, DispatchKeySet keys, Stack* stack,
             bool is_screened = false) {
  if (place == kBackend) return run_watched(hooked.handle, keys, stack, is_screened);
  // Leaving out BackendSelect spares the call a second hook, unless that must watch it.
  if (!is_reproducible) keys = keys.remove(DispatchKey::BackendSelect);
  hooked.originals[place].value().callBoxed(hooked.handle, keys, stack);
}

// While a call is being passed on, the ops that PyTorch composes it from are left alone, so that it
// keeps its bits. For a reproducible result, they are better taken.
bool is_on(const Hooked& hooked) {
  return takes_cpu && (is_reproducible ||
                       (!hooked.replacement.is_reproducible_only && passing.hooked == nullptr));
}

// A hook keeps no state in its functor. So a thread that reads the dispatcher's entry while it is
// being replaced runs either PyTorch's kernel or the hook, and never a mixture that cannot work.
template <Place kPlace>
void hook(const c10::OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
  Hooked& hooked = *hooked_ops.at(&handle.schema());
  if (!is_on(hooked)) return pass_on(hooked, kPlace, keys, stack);
  // The tracer skips a few ops, such as `convolution`, and records the ones inside them. Taking the
  // outer op would leave a gap in the trace, so only the inner ones are taken.
  if (kPlace == kBackend && is_unseen_by_tracer()) {
    return handle.redispatchBoxed(keys & kPastBackendSelect, stack);
  }
  watch_new_ops();
  if (hooked.form == Form::kForeach) {
    return pass_on(hooked, needs_steps(hooked, *stack) ? kComposite : kPlace, keys, stack);
  }
  if (is_idle(hooked, *stack)) return pass_on(hooked, kPlace, keys, stack, /*is_screened=*/true);
  const size_t outcome = take(hooked, kPlace, keys, stack);
  // A part that is passed on for the same reason as the whole does not count again.
  if (outcome != kWasTaken && outcome == passing.outcome) {
    return pass_on(hooked, kPlace, keys, stack);
  }
  hooked.counts[outcome].fetch_add(1, std::memory_order_relaxed);
  if (outcome == kWasTaken) return;
  const Setting passed(passing, {&hooked, outcome});
  pass_on(hooked, kPlace, keys, stack);
}

bool is_random(const c10::OperatorHandle& handle) {
  return handle.hasTag(at::Tag::nondeterministic_seeded);
}

// `torch.func` splits a few ops before anything else sees them. This lets them through whole, by
// the generic kernel that halfulp's own ops have at this key, so that they reach the other hooks.
void keep_whole(const c10::OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
  // A random op draws here, where `vmap` sees the draw even if it maps none of the op's tensors.
  if (is_random(handle)) return hook<kTransform>(handle, keys, stack);
  const Hooked& hooked = *hooked_ops.at(&handle.schema());
  if (!is_on(hooked) || !takes_dtype(hooked, dtype_of_call(hooked, *stack))) {
    return pass_on(hooked, kTransform, keys, stack);
  }
  static const auto& generic = *new c10::SafeKernelFunction(
      hooked.replacement.op->handle.getComputedKernelForDispatchKey(kKeys[kTransform]));
  generic.callBoxed(handle, keys, stack);
}

std::vector<Place> places_for(const Hooked& hooked) {
  if (hooked.form == Form::kForeach) return {kAutogradCpu, kPython};
  if (hooked.form == Form::kLists) return {kBackend};
  // Hooking a device's key would stop the compiler from taking a composite op apart, in any dtype.
  // vmap has its own copy of each composite.
  if (hooked.is_composite && hooked.form == Form::kFunctional) {
    if (!hooked.handle.hasKernelForDispatchKey(kKeys[kTransform])) return {kComposite, kVmap};
    return {kComposite, kTransform, kVmap};
  }
  // With no gradient to record, the parts of a composite are as good as the whole.
  if (hooked.is_composite && hooked.form == Form::kOut) {
    return is_rewritten(hooked) ? std::vector{kComposite} : std::vector<Place>{};
  }
  std::vector places{kAutogradCpu};
  if (!hooked.replacement.op->is_cpu_only) places.push_back(kAutogradCuda);
  if (hooked.form == Form::kView) return places;
  const int differentiable = std::popcount(hooked.replacement.op->differentiable_arrays);
  if (hooked.form == Form::kOut || differentiable == 0) return {kBackend};
  // Inference mode skips autograd, and a compiler that traces in it never reaches the backend.
  places.insert(places.end(), {kPython, kBackend});
  // vmap's own rules would add a bias in a second step.
  if (differentiable > 1) places.push_back(kVmap);
  if (is_random(hooked.handle) && hooked.handle.hasKernelForDispatchKey(kKeys[kTransform])) {
    places.push_back(kTransform);
  }
  return places;
}

}  // namespace

std::vector<std::string> install_hooks(bool reproducible_only) {
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  using Function = torch::CppFunction;
  static constexpr std::array<Function (*)(), kPlaces> kHooks{
      Function::makeFromBoxedFunction<hook<kComposite>>,
      Function::makeFromBoxedFunction<keep_whole>,
      Function::makeFromBoxedFunction<hook<kVmap>>,
      Function::makeFromBoxedFunction<hook<kAutogradCpu>>,
      Function::makeFromBoxedFunction<hook<kAutogradCuda>>,
      Function::makeFromBoxedFunction<hook<kPython>>,
      Function::makeFromBoxedFunction<hook<kBackend>>};
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  std::vector<std::string> names;
  for (const auto& [schema, hooked] : hooked_ops) {
    if (hooked->replacement.is_reproducible_only != reproducible_only) continue;
    names.push_back(c10::toString(schema->operator_name()));
    const std::vector<Place> places = places_for(*hooked);
    // A hook at one key can change the kernel of another, so all are read before any is placed.
    for (const Place place : places) {
      if (place == kBackend) continue;
      const DispatchKey key = place == kComposite ? DispatchKey::CPU : kKeys[place];
      hooked->originals[place].emplace(hooked->handle.getComputedKernelForDispatchKey(key));
    }
    if (hooked->form == Form::kForeach) {
      hooked->originals[kComposite].emplace(
          hooked->handle.getComputedKernelForDispatchKey(DispatchKey::CPU));
    }
    for (const Place place : places) {
      std::optional<Function> unboxed = unboxed_hook(names.back(), kKeys[place]);
      library.impl(names.back().c_str(),
                   torch::dispatch(kKeys[place], unboxed ? *std::move(unboxed) : kHooks[place]()));
    }
  }
  return names;
}

bool offer_call(const c10::OperatorHandle& handle, Stack& stack) {
  Hooked& hooked = *hooked_ops.at(&handle.schema());
  if (!is_on(hooked)) return false;
  if (hooked.form != Form::kFunctional || is_idle(hooked, stack)) return false;
  const size_t outcome = take(hooked, kComposite, {}, &stack);
  hooked.counts[outcome].fetch_add(1, std::memory_order_relaxed);
  return outcome == kWasTaken;
}

bool has_backend_hook(const c10::OperatorHandle& handle) {
  const auto found = hooked_ops.find(&handle.schema());
  return found != hooked_ops.end() && std::ranges::count(places_for(*found->second), kBackend) > 0;
}

void run_hook(const c10::OperatorHandle& handle, bool is_at_autograd, DispatchKeySet keys,
              Stack& stack) {
  (is_at_autograd ? hook<kAutogradCpu> : hook<kBackend>)(handle, keys, &stack);
}

void take_calls(bool cpu, bool cuda, bool reproducible) {
  is_reproducible = reproducible;
  takes_cuda = cuda;
  takes_cpu = cpu;
}

}  // namespace halfulp::bindings::pytorch
