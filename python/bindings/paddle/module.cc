// The operators' kernels and shape functions, and the Python module that registers them.

#include <bit>
#include <map>
#include <mutex>

#include "paddle/operator.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/core/enforce.h"
#include "paddle/utils/pybind.h"

namespace halfulp::bindings::custom {
namespace {

using KernelContext = paddle::CustomOpKernelContext;
using Attributes = std::vector<paddle::any>;

// Paddle's kernels are bare function pointers, so each finds its op by the name in its attributes.
std::mutex declaring;
auto& declarations = *new std::map<std::string, Declaration>;

template <class T>
const T& attribute(const Attributes& attributes, Attribute which) {
  return paddle::any_cast<const T&>(attributes.at(which));
}

const Declaration& op_of(const Attributes& attributes) {
  const std::scoped_lock lock(declaring);
  return declarations.at(attribute<std::string>(attributes, kName));
}

// Paddle ends the process for any exception that is not its own.
template <void (*kKernel)(KernelContext*)>
void guarded(KernelContext* context) try {
  kKernel(context);
} catch (const common::enforce::EnforceNotMet&) {
  throw;
} catch (const TypeError& error) {
  PADDLE_THROW(common::errors::InvalidType("%s", error.what()));
} catch (const std::bad_alloc&) {
  PADDLE_THROW(common::errors::ResourceExhausted("halfulp: out of memory"));
} catch (const std::exception& error) {
  PADDLE_THROW(common::errors::InvalidArgument("%s", error.what()));
}

Mask mask_of(const Attributes& attributes, Attribute which) {
  return static_cast<Mask>(attribute<int64_t>(attributes, which));
}

// Replaces the placeholders among the op's arrays, which come first, by undefined tensors.
Tensors without_placeholders(Tensors tensors, const Attributes& attributes) {
  const size_t count = op_of(attributes).array_count;
  for (size_t i = 0; i < count; ++i) {
    if (!has(mask_of(attributes, kGivenArrays), i)) tensors[i] = {};
  }
  return tensors;
}

void set_output(KernelContext* context, size_t i, const paddle::Tensor& tensor) {
  paddle::AssignTensorImpl(tensor, context->MutableOutputAt(i));
}

// A stand-in has no elements. Its dimensions are a zero followed by those of an array, which is all
// that the backward pass keeps of an array that it does not read.
Numbers stand_in_shape(Numbers shape) {
  shape.insert(shape.begin(), 0);
  return shape;
}

Numbers shape_behind(const Numbers& stand_in) { return {stand_in.begin() + 1, stand_in.end()}; }

void forward(KernelContext* context) {
  const Attributes& attributes = context->Attrs();
  const Declaration& op = op_of(attributes);
  const Tensors& arrays = *context->AllMutableInput();
  const Tensors results = launch(op, without_placeholders(arrays, attributes),
                                 decode_parameters(attribute<Numbers>(attributes, kParameters)),
                                 attribute<Numbers>(attributes, kOrder));
  size_t output = 0;
  for (const paddle::Tensor& result : results) set_output(context, output++, result);
  for (size_t i = 0; i < op.array_count; ++i) {
    if (!has(op.differentiable_arrays, i)) continue;
    set_output(
        context, output++,
        allocate(stand_in_shape(arrays[i].shape()), {}, arrays[i].dtype(), results[0].place()));
  }
}

// After a backward pass, Paddle drops a node's saved tensors but would still call its kernel.
const Tensors& unreleased_inputs(KernelContext* context) {
  for (const auto& [begin, end] : context->InputRange()) {
    if (begin < end) continue;
    PADDLE_THROW(common::errors::PreconditionNotMet(
        "%s: an earlier backward pass has released this part of the graph. To go through it again, "
        "give that pass retain_graph=True",
        op_of(context->Attrs()).name));
  }
  return *context->AllMutableInput();
}

// The inputs of a backward kernel, each at the position of its array or result in the op.
struct BackwardInputs {
  explicit BackwardInputs(KernelContext* context) {
    const Declaration& op = op_of(context->Attrs());
    auto next = unreleased_inputs(context).begin();
    const auto take = [&](Mask mask, size_t count) {
      Tensors tensors(count);
      for (size_t i = 0; i < count; ++i) {
        if (has(mask, i)) tensors[i] = *next++;
      }
      return tensors;
    };
    stand_ins = take(op.differentiable_arrays, op.array_count);
    given = take(op.differentiable_results, op.result_count);
    saved =
        without_placeholders(take(op.saved, op.array_count + op.result_count), context->Attrs());
  }

  Tensors stand_ins;
  Tensors given;
  Tensors saved;
};

// Runs one gradient kernel. It has no results if it is not needed, or if no dy has arrived.
Tensors run_gradient(const Gradient& gradient, const BackwardInputs& inputs, Mask wanted,
                     const Attributes& attributes) {
  const Declaration& op = op_of(attributes);
  const auto own_parameters = decode_parameters(attribute<Numbers>(attributes, kParameters));
  Tensors arrays;
  std::vector<Argument> parameters;
  std::vector<Numbers> lists;
  bool is_given = false;
  bool is_cleared = false;
  for (const auto [kind, i] : gradient.sources) {
    if (kind == Source::kGradient)
      is_given |= arrays.emplace_back(inputs.given[i]).has_allocation();
    if (kind == Source::kSaved) {
      const bool was_given = i >= op.array_count || has(mask_of(attributes, kGivenArrays), i);
      is_cleared |= !arrays.emplace_back(inputs.saved[i]).has_allocation() && was_given;
    }
    if (kind == Source::kParameter) parameters.push_back(own_parameters.at(i));
    if (kind == Source::kWanted) parameters.emplace_back(int64_t{wanted});
    if (kind == Source::kRepeats) parameters.emplace_back(int64_t{1});
    if (kind == Source::kDType) {
      parameters.emplace_back(static_cast<int64_t>(dtype_of(inputs.stand_ins[i].dtype())));
    }
    if (kind != Source::kShape && kind != Source::kStrides) continue;
    const Numbers shape = shape_behind(inputs.stand_ins[i].shape());
    parameters.emplace_back(lists.emplace_back(kind == Source::kShape ? shape : contiguous(shape)));
  }
  if (wanted == 0 || !is_given) return {};
  if (is_cleared) {
    throw ValueError(op.name + ": a tensor that was saved for the backward pass has been cleared");
  }
  return launch(*gradient.op, arrays, parameters,
                gradient.follows_order() ? attribute<Numbers>(attributes, kOrder) : Numbers{});
}

void backward(KernelContext* context) {
  const Attributes& attributes = context->Attrs();
  const Declaration& op = op_of(attributes);
  const BackwardInputs inputs(context);
  const Mask wanted_arrays = mask_of(attributes, kWantedArrays);
  for (const Gradient& gradient : op.gradients) {
    Mask wanted = 0;
    for (size_t i = 0; i < gradient.inputs.size(); ++i) {
      wanted |= Mask{has(wanted_arrays, gradient.inputs[i])} << i;
    }
    const Tensors results = run_gradient(gradient, inputs, wanted, attributes);
    for (size_t i = 0; i < gradient.inputs.size(); ++i) {
      const size_t array = gradient.inputs[i];
      const size_t output = std::popcount(op.differentiable_arrays & ((1U << array) - 1));
      const paddle::Tensor& stand_in = inputs.stand_ins[array];
      // Paddle requires some tensor even for a gradient that it will drop.
      set_output(context, output,
                 !has(wanted, i) ? stand_in
                 : !results.empty()
                     ? results[i]
                     : paddle::experimental::full(shape_behind(stand_in.shape()), 0,
                                                  stand_in.dtype(), stand_in.place()));
    }
  }
}

// Derivatives past the first are composed in Python, of operators that record gradients in turn.
template <bool kIsSecond>
void composed_backward(KernelContext* context) {
  const Attributes& attributes = context->Attrs();
  const py::gil_scoped_acquire locked;
  const py::object outputs =
      py::module_::import("halfulp._backends.paddle.higher_order")
          .attr(kIsSecond ? "double_backward" : "backward_of_gradient")(
              py::handle(static_cast<PyObject*>(op_of(attributes).python_op)),
              attribute<Numbers>(attributes, kParameters), mask_of(attributes, kGivenArrays),
              unreleased_inputs(context));
  size_t i = 0;
  for (const py::handle output : outputs) {
    paddle::Tensor* target = context->MutableOutputAt(i++);
    // Paddle's pybind11 caster would stop C++'s tensor arithmetic from recording gradients, and
    // Paddle's own second derivatives use that arithmetic in the rest of this pass.
    *target =
        output.is_none() ? paddle::Tensor() : paddle::pybind::CastPyArg2Tensor(output.ptr(), 0);
  }
}

// The next functions describe the outputs in a static graph, where a length may be -1.

using Shapes = std::vector<Numbers>;
using DataTypes = std::vector<paddle::DataType>;

[[noreturn]] void refuse_in_a_graph(const Attributes& attributes) {
  PADDLE_THROW(common::errors::Unimplemented(
      "%s: halfulp's second derivatives work in eager mode, and not in a static graph",
      op_of(attributes).name));
}

// Calls visit(dtype, shape) for each result, which Python has worked out already.
template <class Visit>
void for_each_result(const Attributes& attributes, const Visit& visit) {
  const std::vector<Argument> fields =
      decode_parameters(attribute<Numbers>(attributes, kGraphResults));
  for (size_t i = 0; i + 1 < fields.size(); i += 2) {
    const Integers shape = std::get<Integers>(fields[i + 1]);
    visit(static_cast<DType>(std::get<int64_t>(fields[i])), Numbers(shape.begin(), shape.end()));
  }
}

Shapes forward_shapes(const Shapes& inputs, const std::vector<Shapes>& /*lists*/,
                      const Attributes& attributes) {
  Shapes shapes;
  for_each_result(attributes,
                  [&](DType /*dtype*/, const Numbers& shape) { shapes.push_back(shape); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (has(op_of(attributes).differentiable_arrays, i))
      shapes.push_back(stand_in_shape(inputs[i]));
  }
  return shapes;
}

DataTypes forward_types(const DataTypes& inputs, const std::vector<DataTypes>& /*lists*/,
                        const Attributes& attributes) {
  DataTypes types;
  for_each_result(attributes, [&](DType dtype, const Numbers& /*shape*/) {
    types.push_back(data_type_of(dtype));
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (has(op_of(attributes).differentiable_arrays, i)) types.push_back(inputs[i]);
  }
  return types;
}

// The stand-ins come first among a backward operator's inputs, in the order of its outputs.
size_t gradient_count(const Attributes& attributes) {
  const Declaration& op = op_of(attributes);
  if (op.gradients.empty()) refuse_in_a_graph(attributes);
  return std::popcount(op.differentiable_arrays);
}

Shapes backward_shapes(const Shapes& inputs, const std::vector<Shapes>& /*lists*/,
                       const Attributes& attributes) {
  Shapes shapes(gradient_count(attributes));
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = shape_behind(inputs[i]);
  return shapes;
}

DataTypes backward_types(const DataTypes& inputs, const std::vector<DataTypes>& /*lists*/,
                         const Attributes& attributes) {
  return {inputs.begin(), inputs.begin() + static_cast<int64_t>(gradient_count(attributes))};
}

Shapes double_backward_shapes(const Shapes& /*inputs*/, const std::vector<Shapes>& /*lists*/,
                              const Attributes& attributes) {
  refuse_in_a_graph(attributes);
}

// `operators` describes the forward operator, and then its backward and double backward ones.
uintptr_t declare(const py::dict& fields, const py::list& operators) {
  const Declaration declaration = declaration_from(fields);
  const std::scoped_lock lock(declaring);
  const Declaration& op = declarations.emplace(declaration.name, declaration).first->second;
  for (size_t order = 0; order < operators.size(); ++order) {
    const auto names = [&](const char* key) {
      return operators[order][key].cast<std::vector<std::string>>();
    };
    paddle::OpMetaInfoBuilder builder("halfulp_" + op.name, order);
    builder.Inputs(names("inputs")).Outputs(names("outputs")).Attrs(names("attributes"));
    if (order == 0) {
      builder.SetKernelFn(guarded<forward>)
          .SetInferShapeFn(forward_shapes)
          .SetInferDtypeFn(forward_types);
    } else if (order == 1) {
      builder.SetKernelFn(op.gradients.empty() ? guarded<composed_backward<false>>
                                               : guarded<backward>);
      builder.SetInferShapeFn(backward_shapes).SetInferDtypeFn(backward_types);
    } else {
      builder.SetKernelFn(guarded<composed_backward<true>>).SetInferShapeFn(double_backward_shapes);
    }
  }
  return reinterpret_cast<uintptr_t>(&op);
}

}  // namespace

PYBIND11_MODULE(paddle_bridge, module) { module.def("declare", declare); }

}  // namespace halfulp::bindings::custom
