#include "torch/drop_in.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <atomic>
#include <bit>
#include <unordered_map>

#include "torch/internals.h"

namespace halfulp::bindings::pytorch {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::jit::Stack;

// The dispatch keys that hooks are placed at, which the comments in `places_for` explain.
enum Place : uint8_t {
  kComposite,
  kTransform,
  kVmap,
  kAutogradCpu,
  kAutogradCuda,
  kPython,
  kBackend,
  kPlaces
};
constexpr std::array kKeys{DispatchKey::CompositeImplicitAutograd,
                           DispatchKey::FuncTorchDynamicLayerFrontMode,
                           DispatchKey::FuncTorchBatched,
                           DispatchKey::AutogradCPU,
                           DispatchKey::AutogradCUDA,
                           DispatchKey::Python,
                           DispatchKey::BackendSelect};

enum class Form : uint8_t {
  kFunctional,
  kInPlace,
  kOut,
  kView,     // Or any other op whose result PyTorch still computes.
  kForeach,  // It applies another replaced op to lists of tensors.
  kLists,    // It changes lists of tensors in place, as a fused optimizer does.
};

// An outcome is a Verdict, or the dtype or the type of device that made a hook pass a call on.
constexpr size_t kFirstDType = kVerdictNames.size();
constexpr size_t kFirstDevice = kFirstDType + c10::NumScalarTypes;
constexpr size_t kOutcomes = kFirstDevice + c10::COMPILE_TIME_MAX_DEVICE_TYPES;
constexpr size_t outcome_of(Verdict verdict) { return static_cast<size_t>(verdict); }
constexpr size_t kWasTaken = outcome_of(Verdict::kTaken);

// One overload of one of PyTorch's ops.
struct Hooked {
  Replacement replacement;
  c10::OperatorHandle handle;
  Form form = Form::kFunctional;
  bool is_composite = false;  // PyTorch makes it of other ops, and has no gradient of its own.
  size_t argument_count = 0;
  size_t out_count = 0;
  std::vector<size_t> arrays{};  // Which of the arguments are the op's arrays.
  std::array<std::optional<c10::SafeKernelFunction>, kPlaces> originals{};
  std::array<std::atomic<int64_t>, kOutcomes> counts{};
};

// Other threads may be inside a hook while the process exits, so this is never destroyed.
auto& hooked_ops = *new std::unordered_map<const c10::FunctionSchema*, Hooked*>;
std::atomic<bool> takes_cpu = false;
std::atomic<bool> takes_cuda = false;
std::atomic<bool> is_reproducible = false;

// While a call is being passed on, the ops that PyTorch composes it from are left alone.
thread_local bool is_passing_on = false;

struct PassingOn {
  PassingOn() { is_passing_on = true; }
  ~PassingOn() { is_passing_on = false; }
};

void pass_on(const Hooked& hooked, Place place, DispatchKeySet keys, Stack* stack) {
  if (place == kBackend) {
    constexpr DispatchKeySet kBelow(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    return hooked.handle.redispatchBoxed(keys & kBelow, stack);
  }
  // Leaving out BackendSelect spares the call a second hook.
  hooked.originals[place].value().callBoxed(hooked.handle, keys.remove(DispatchKey::BackendSelect),
                                            stack);
}

bool is_on(const Hooked& hooked) {
  return takes_cpu && (is_reproducible || !hooked.replacement.is_reproducible_only);
}

bool takes_dtype(const Hooked& hooked, at::ScalarType type) {
  return is_taken_dtype(type) && (type != at::kFloat || hooked.replacement.is_exact_in_float32);
}

// The first tensor of a list stands for them all.
at::Tensor array_from(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor();
  return value.isNone() || value.toListRef().empty() ? at::Tensor()
                                                     : value.toListRef()[0].toTensor();
}

at::ScalarType dtype_of_call(const Hooked& hooked, const Stack& stack) {
  const Given given = torch::jit::last(stack, hooked.argument_count);
  const at::ScalarType first = array_from(given[hooked.arrays[0]]).scalar_type();
  if (!hooked.replacement.promotes) return first;
  const at::ScalarType promoted = promoted_dtype(given.slice(0, given.size() - hooked.out_count));
  return hooked.form == Form::kInPlace && promoted == at::kFloat ? first : promoted;
}

bool is_rewritten(const Hooked& hooked) {
  return std::holds_alternative<Rewrite*>(hooked.replacement.rule);
}

// Autocast does not see a mapped tensor. It acts on the ops that vmap's rule for a product calls.
bool awaits_autocast(const Hooked& hooked, const Invocation& call) {
  const auto needs_cast = [](const at::Tensor& array) {
    return array.defined() && array.scalar_type() != at::autocast::get_autocast_dtype(at::kCPU);
  };
  return hooked.replacement.is_reproducible_only && at::autocast::is_autocast_enabled(at::kCPU) &&
         std::ranges::any_of(call.arrays, needs_cast);
}

size_t check_tensors(const Hooked& hooked, Place place, const Invocation& call) {
  const at::Device device = call.arrays[0].device();
  if (!device.is_cpu() && !(device.is_cuda() && takes_cuda && !call.op->is_cpu_only)) {
    return kFirstDevice + static_cast<size_t>(device.type());
  }
  for (const at::Tensor& array : call.arrays) {
    if (!array.defined()) continue;
    if (array.layout() != at::kStrided || (array.is_nested() && !hooked.replacement.takes_nested) ||
        has_names(array) || (place == kBackend && is_zero_tensor(array))) {
      return outcome_of(Verdict::kNotStrided);
    }
    if (array.dim() > kMaxRank && !is_rewritten(hooked)) return outcome_of(Verdict::kRank);
    if (array.device() != device) return outcome_of(Verdict::kArguments);
  }
  return place == kVmap && awaits_autocast(hooked, call) ? outcome_of(Verdict::kAutocast)
                                                         : kWasTaken;
}

// PyTorch still makes the view, and halfulp gives it its gradient.
Tensors run_view(const Hooked& hooked, Invocation& call, DispatchKeySet keys, Stack* stack) {
  return record(call, [&](const Invocation& /*call*/) -> Tensors {
    const at::AutoDispatchBelowAutograd unrecorded;
    hooked.handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    return {torch::jit::pop(*stack).toTensor()};
  });
}

Tensors run_in_place(Invocation& call, bool is_plain) {
  const at::Tensor self = call.arrays[0];
  const bool is_recorded = needs_gradient(call);
  // PyTorch has rules on changing leaves and views, which `copy_` applies.
  const bool has_rules =
      is_recorded && (self.is_view() || (self.is_leaf() && self.requires_grad()));
  if (is_plain && !has_tangent(call) && !has_rules) {
    record_in_place(call);
    return {self};
  }
  if (is_plain) check_storage(*call.op, self);
  if (is_recorded || has_tangent(call)) call.arrays[0] = self.clone();
  return {self.copy_(run(call)[0])};
}

// At BackendSelect, autograd and every mode have already had their turn.
Tensors run_at_backend(const Hooked& hooked, const Invocation& call,
                       c10::ArrayRef<c10::IValue> given) {
  Tensors destinations;
  if (hooked.form == Form::kInPlace) destinations.push_back(call.arrays[0]);
  for (const c10::IValue& out : given.slice(given.size() - hooked.out_count)) {
    destinations.push_back(out.toTensor());
  }
  return launch(call, destinations);
}

void put_results(const Hooked& hooked, Tensors& results, Stack* stack) {
  torch::jit::drop(*stack, hooked.argument_count);
  const std::vector<c10::Argument>& returns = hooked.handle.schema().returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    if (returns[i].type()->kind() == c10::TypeKind::BoolType) {
      stack->emplace_back(results[i].item<bool>());
    } else {
      stack->emplace_back(std::move(results[i]));
    }
  }
}

Verdict run_rewrite(const Hooked& hooked, Invocation& call, Stack* stack) {
  const Given given = torch::jit::last(*stack, hooked.argument_count);
  const size_t input_count = given.size() - hooked.out_count;
  for (const c10::IValue& value : given.slice(input_count)) {
    const at::Tensor& out = value.toTensor();
    const bool fits = (call.op->mixes_dtypes || out.dtype() == call.arrays[0].dtype()) &&
                      out.device() == call.arrays[0].device();
    if (!fits || out.requires_grad()) return Verdict::kArguments;
  }
  Tensors results;
  const Verdict verdict =
      std::get<Rewrite*>(hooked.replacement.rule)(given.slice(0, input_count), call, results);
  if (verdict != Verdict::kTaken) return verdict;
  for (size_t i = 0; i < hooked.out_count; ++i) {
    const at::Tensor& out = given[input_count + i].toTensor();
    if (!results[i].defined() || results[i].dtype() != out.dtype()) return Verdict::kArguments;
    resize_output_symint(out, results[i].sym_sizes());
    results[i] = out.copy_(results[i]);
  }
  put_results(hooked, results, stack);
  return verdict;
}

// Runs a call on halfulp and puts its results on the stack, or else changes nothing.
size_t take(const Hooked& hooked, Place place, DispatchKeySet keys, Stack* stack) {
  const at::ScalarType type = dtype_of_call(hooked, *stack);
  if (!takes_dtype(hooked, type)) return kFirstDType + static_cast<size_t>(type);

  const Given given = torch::jit::last(*stack, hooked.argument_count);
  const Replacement& replacement = hooked.replacement;
  Invocation call{.op = replacement.op, .is_in_place = hooked.form == Form::kInPlace};
  for (const size_t i : hooked.arrays) call.arrays.push_back(array_from(given[i]));
  if (const size_t outcome = check_tensors(hooked, place, call); outcome != kWasTaken)
    return outcome;
  const bool is_watched = place != kBackend && !is_plain(call);
  Verdict verdict = is_watched ? check_watchers(call) : Verdict::kTaken;
  if (verdict != Verdict::kTaken) return outcome_of(verdict);
  if (is_rewritten(hooked)) return outcome_of(run_rewrite(hooked, call, stack));
  verdict = std::get<Translation*>(replacement.rule)(
      given.slice(0, given.size() - hooked.out_count), replacement.constants, call);
  if (verdict == Verdict::kTaken && is_watched) verdict = check_example_sizes(call);
  if (verdict != Verdict::kTaken) return outcome_of(verdict);

  if (hooked.form == Form::kView) {
    const Tensors views = run_view(hooked, call, keys, stack);
    if (!call.is_tied_to_input) untie_from_inputs(views[0]);
    stack->emplace_back(views[0]);
    return kWasTaken;
  }
  Tensors results;
  try {
    results = place == kBackend               ? run_at_backend(hooked, call, given)
              : hooked.form == Form::kInPlace ? run_in_place(call, !is_watched)
                                              : run(call);
  } catch (const Refusal&) {
    return outcome_of(Verdict::kArguments);
  }
  if (!call.is_tied_to_input) untie_from_inputs(results[0]);
  put_results(hooked, results, stack);
  return kWasTaken;
}

// Whether a call has nothing for halfulp to compute, as a view has not unless it needs a gradient.
bool is_idle(const Hooked& hooked, const Stack& stack) {
  const Given given = torch::jit::last(stack, hooked.argument_count);
  if (hooked.form == Form::kView &&
      !(given[0].toTensor().requires_grad() && at::GradMode::is_enabled())) {
    return true;
  }
  Screen* screen = hooked.replacement.screen;
  return screen != nullptr &&
         screen(given.slice(0, given.size() - hooked.out_count), hooked.form == Form::kInPlace);
}

// The kernel of a `_foreach_` op is a loop over the single op, whose hooks see each step. But it
// runs below autograd and the modes. This says whether one of those must see the steps too.
bool needs_steps(const Hooked& hooked, const Stack& stack) {
  Invocation call{hooked.replacement.op};
  for (const c10::IValue& value : torch::jit::last(stack, hooked.argument_count)) {
    if (value.isTensor()) call.arrays.push_back(value.toTensor());
    if (!value.isTensorList()) continue;
    for (const c10::IValue& item : value.toListRef()) call.arrays.push_back(item.toTensor());
  }
  const auto is_taken = [&](const at::Tensor& array) {
    return takes_dtype(hooked, array.scalar_type()) && array.is_cpu();
  };
  if (std::ranges::none_of(call.arrays, is_taken)) return false;
  if (is_plain(call)) {
    return std::ranges::any_of(call.arrays, [](const at::Tensor& array) {
      return (array.requires_grad() && at::GradMode::is_enabled()) || array._fw_grad(0).defined();
    });
  }
  const at::Tensor first = call.arrays[0];
  call.arrays.assign(call.op->array_count, first);
  return check_watchers(call) == Verdict::kTaken;
}

// A hook keeps no state in its functor. So a thread that reads the dispatcher's entry while it is
// being replaced runs either PyTorch's kernel or the hook, and never a mixture that cannot work.
template <Place kPlace>
void hook(const c10::OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
  Hooked& hooked = *hooked_ops.at(&handle.schema());
  if (!is_on(hooked) || is_passing_on) return pass_on(hooked, kPlace, keys, stack);
  if (hooked.form == Form::kForeach) {
    return pass_on(hooked, needs_steps(hooked, *stack) ? kComposite : kPlace, keys, stack);
  }
  if (is_idle(hooked, *stack)) return pass_on(hooked, kPlace, keys, stack);
  const size_t outcome = take(hooked, kPlace, keys, stack);
  hooked.counts[outcome].fetch_add(1, std::memory_order_relaxed);
  if (outcome == kWasTaken) return;
  // Such an op is reproducible only if its parts are taken, as a subclass's plain tensors can be.
  if (hooked.replacement.is_reproducible_only && outcome < kFirstDType) {
    return pass_on(hooked, kPlace, keys, stack);
  }
  const PassingOn passing;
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
  if (!is_on(hooked) || is_passing_on || !takes_dtype(hooked, dtype_of_call(hooked, *stack))) {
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

bool is_foreach(const Replacement& replacement) {
  return replacement.name.starts_with("_foreach_");
}

Hooked* describe(const Replacement& replacement, const c10::OperatorHandle& handle) {
  auto* hooked = new Hooked{replacement, handle};
  const std::vector<c10::Argument>& arguments = handle.schema().arguments();
  hooked->argument_count = arguments.size();
  const bool takes_lists = *arguments[0].type() == *c10::ListType::ofTensors();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool is_tensor = c10::TensorType::get()->isSubtypeOf(*arguments[i].type());
    if ((is_tensor || (i == 0 && takes_lists)) &&
        hooked->arrays.size() < replacement.op->array_count) {
      hooked->arrays.push_back(i);
    }
    hooked->out_count += arguments[i].is_out() ? 1 : 0;
  }
  if (is_foreach(replacement)) {
    hooked->form = Form::kForeach;
  } else if (takes_lists) {
    hooked->form = Form::kLists;
  } else if (hooked->out_count > 0) {
    hooked->form = Form::kOut;
  } else if (replacement.is_gradient_only) {
    hooked->form = Form::kView;
  } else if (const c10::AliasInfo* alias = arguments[0].alias_info()) {
    hooked->form = alias->isWrite() ? Form::kInPlace : Form::kView;
  }
  hooked->is_composite = handle.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
  return hooked;
}

bool take_the_same_types(const c10::OperatorHandle& a, const c10::OperatorHandle& b) {
  return std::ranges::equal(a.schema().arguments(), b.schema().arguments(),
                            [](const auto& x, const auto& y) { return *x.type() == *y.type(); });
}

// An op such as `lgamma` or `add.Tensor`, and whichever in-place and `out=` forms it has.
std::vector<c10::OperatorHandle> forms_of(const std::string& whole_name) {
  const size_t dot = whole_name.find('.');
  const std::string name = "aten::" + whole_name.substr(0, dot);
  const std::string overload = dot == std::string::npos ? "" : whole_name.substr(dot + 1);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::vector forms{dispatcher.findSchemaOrThrow(name.c_str(), overload.c_str())};
  // The in-place form of `pow.Tensor_Scalar` is `pow_.Scalar`, and `pow.Scalar` has none.
  for (const std::string& other : {overload, overload.substr(overload.find('_') + 1)}) {
    const auto handle = dispatcher.findSchema({name + "_", other});
    if (!handle || !take_the_same_types(*handle, forms[0])) continue;
    forms.push_back(*handle);
    break;
  }
  const auto out = dispatcher.findSchema({name, overload.empty() ? "out" : overload + "_out"});
  if (out) forms.push_back(*out);
  return forms;
}

std::string name_of_outcome(size_t outcome) {
  if (outcome >= kFirstDevice) {
    const auto type = static_cast<c10::DeviceType>(outcome - kFirstDevice);
    return "device " + c10::DeviceTypeName(type, /*lower_case=*/true);
  }
  if (outcome < kFirstDType) return kVerdictNames[outcome];
  const auto type = static_cast<at::ScalarType>(outcome - kFirstDType);
  return c10::str("dtype ", c10::getDtypeNames(type).first);
}

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void list_replacements(const std::vector<Replacement>& replacements) {
  // The hooks read this table, so it is finished before the first of them is placed.
  for (const Replacement& replacement : replacements) {
    for (const c10::OperatorHandle& handle : forms_of(replacement.name)) {
      // An `out=` form has no gradient, and that of a `_foreach_` op calls the functional one.
      const bool is_out = handle.schema().arguments().back().is_out();
      if (is_out && (replacement.is_gradient_only || is_foreach(replacement))) continue;
      Hooked*& hooked = hooked_ops[&handle.schema()];
      if (hooked == nullptr) hooked = describe(replacement, handle);
    }
  }
}

std::vector<std::string> install_hooks(bool reproducible_only) {
  // The dispatcher warns when a kernel is overridden, which is the purpose here.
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
  if (!is_on(hooked) || is_passing_on) return false;
  if (hooked.form != Form::kFunctional || is_idle(hooked, stack)) return false;
  const size_t outcome = take(hooked, kComposite, {}, &stack);
  hooked.counts[outcome].fetch_add(1, std::memory_order_relaxed);
  return outcome == kWasTaken;
}

bool is_taken_dtype(at::ScalarType type) {
  return takes_cpu &&
         (type == at::kHalf || type == at::kBFloat16 || (type == at::kFloat && is_reproducible));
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

std::vector<std::tuple<std::string, std::string, int64_t>> tally(bool reset) {
  std::vector<std::tuple<std::string, std::string, int64_t>> rows;
  for (const auto& [schema, hooked] : hooked_ops) {
    const std::string name = schema->name().substr(std::string_view("aten::").size());
    for (size_t outcome = 0; outcome < kOutcomes; ++outcome) {
      std::atomic<int64_t>& counter = hooked->counts[outcome];
      const int64_t count = reset ? counter.exchange(0) : counter.load();
      if (count > 0) rows.emplace_back(name, name_of_outcome(outcome), count);
    }
  }
  return rows;
}

}  // namespace halfulp::bindings::pytorch
