// The table of PyTorch's ops that the drop-in replaces, and the counts of their calls.

#include "torch/hooked.h"

namespace halfulp::bindings::pytorch {
namespace {

bool is_foreach(const Replacement& replacement) {
  return replacement.name.starts_with("_foreach_");
}

bool is_list(const c10::Argument& argument) {
  return *argument.type() == *c10::ListType::ofTensors();
}

Hooked* describe(const Replacement& replacement, const c10::OperatorHandle& handle) {
  auto* hooked = new Hooked{replacement, handle};
  const std::vector<c10::Argument>& arguments = handle.schema().arguments();
  hooked->argument_count = arguments.size();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool is_tensor = c10::TensorType::get()->isSubtypeOf(*arguments[i].type());
    const bool is_first_list = hooked->arrays.empty() && is_list(arguments[i]);
    if ((is_tensor || is_first_list) && hooked->arrays.size() < replacement.op->array_count) {
      hooked->arrays.push_back(i);
    }
    hooked->out_count += arguments[i].is_out() ? 1 : 0;
  }
  if (is_foreach(replacement)) {
    hooked->form = Form::kForeach;
  } else if (is_list(arguments[0])) {
    hooked->form = Form::kLists;
  } else if (hooked->out_count > 0) {
    hooked->form = Form::kOut;
  } else if (replacement.is_gradient_only) {
    hooked->form = Form::kView;
  } else if (const c10::AliasInfo* alias = arguments[0].alias_info()) {
    hooked->form = alias->isWrite() ? Form::kInPlace : Form::kView;
  }
  hooked->is_composite =
      handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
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

std::string name_of_op(const c10::OperatorHandle& handle) {
  constexpr std::string_view kOwn = "aten::";
  const std::string& name = handle.operator_name().name;
  return name.starts_with(kOwn) ? name.substr(kOwn.size()) : name;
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

std::vector<std::tuple<std::string, std::string, int64_t>> tally(bool reset) {
  std::vector<std::tuple<std::string, std::string, int64_t>> rows;
  for (const auto& [schema, hooked] : hooked_ops) {
    const std::string name = name_of_op(hooked->handle);
    for (size_t outcome = 0; outcome < kOutcomes; ++outcome) {
      std::atomic<int64_t>& counter = hooked->counts[outcome];
      const int64_t count = reset ? counter.exchange(0) : counter.load();
      if (count > 0) rows.emplace_back(name, name_of_outcome(outcome), count);
    }
  }
  return rows;
}

}  // namespace halfulp::bindings::pytorch
