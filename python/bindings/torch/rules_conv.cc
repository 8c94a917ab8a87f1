// The drop-in's rules for convolutions. By the time they run, x has its batch axis.

#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

struct Convolution {
  Sizes stride{};
  Sizes padding{};
  Sizes dilation{};
  bool is_same = false;
  c10::SymInt groups = 1;
  bool is_transposed = false;
  Sizes output_padding{};
};

// PyTorch's choice depends on which of its backends the processor can run. This is oneDNN's: the
// channels go last if they do in x or in the weight. In 1d, only the weight counts.
Order convolved_order(const at::Tensor& x, const at::Tensor& weight) {
  if (x.dim() > 3) {
    const Order order = suggested_order(x);
    return order[1] == 1 ? suggested_order(weight) : order;
  }
  const bool is_last = weight.sym_stride(1) <= weight.sym_stride(2) &&
                       suggested_order(weight.detach().unsqueeze(2))[1] != 1;
  return is_last ? Order{0, 2, 1} : contiguous_order(3);
}

Verdict take_convolution(Convolution&& options, Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  const at::Tensor& weight = call.arrays[1];
  const int64_t rank = weight.dim() - 2;
  if (rank < 1 || rank > 3 || x.dim() != weight.dim()) return kRank;
  if (!have_one_dtype(call.arrays)) return kArguments;
  if (!are_known(weight.sym_sizes())) return kUnknownSize;
  if (const Verdict verdict = check_image(x, rank); verdict != kTaken) return verdict;
  if (weight.sym_numel() == 0) return kEmpty;
  for (const Sizes* list :
       {&options.stride, &options.padding, &options.dilation, &options.output_padding}) {
    if (!is_per_axis(*list, rank)) return kArguments;
    if (std::ranges::any_of(*list, [](const c10::SymInt& n) { return n < 0; })) return kArguments;
  }
  if (options.is_same) options.padding.clear();
  if (!options.is_transposed) options.output_padding.clear();
  call.order = convolved_order(x, weight);
  add_parameters(call, channels_first(rank), std::move(options.stride), std::move(options.padding),
                 std::move(options.dilation), c10::Scalar(options.is_same),
                 c10::Scalar(std::move(options.groups)), c10::Scalar(options.is_transposed),
                 std::move(options.output_padding));
  return kTaken;
}

// `given` starts at the stride.
Convolution general_options(Given given) {
  return {.stride = sizes_from(given[0]),
          .padding = sizes_from(given[1]),
          .dilation = sizes_from(given[2]),
          .groups = given[5].toSymInt(),
          .is_transposed = given[3].toBool(),
          .output_padding = sizes_from(given[4])};
}

Verdict convolution(Given given, Constants /*constants*/, Invocation& call) {
  return take_convolution(general_options(given.slice(3)), call);
}

// For "same", PyTorch would pad a copy of x with zeros, which would then be terms of the sums.
Verdict convolution_in_mode(Given given, Constants /*constants*/, Invocation& call) {
  const std::string& mode = given[4].toStringRef();
  Convolution options{.stride = sizes_from(given[3]),
                      .padding = {0},
                      .dilation = sizes_from(given[5]),
                      .is_same = mode == "same",
                      .groups = given[6].toSymInt(),
                      .output_padding = {0}};
  const bool is_strided =
      std::ranges::any_of(options.stride, [](const c10::SymInt& step) { return step != 1; });
  if (options.is_same ? is_strided : mode != "valid") return kArguments;
  return take_convolution(std::move(options), call);
}

// The arrays are dy, x and the weight. The last argument says which gradients are wanted.
Verdict convolution_gradients(Given given, Invocation& call, Tensors& results) {
  const at::Tensor& dy = call.arrays[0];
  const at::Tensor& x = call.arrays[1];
  const at::Tensor& weight = call.arrays[2];
  if (!have_one_dtype(call.arrays) || dy.dim() != x.dim()) return kArguments;
  Invocation forward{call.op, {x, weight, at::Tensor()}};
  const Verdict verdict = take_convolution(general_options(given.slice(4)), forward);
  if (verdict != kTaken) return verdict;
  const std::array<Tensors, 3> arrays{{{dy, weight}, {dy, x}, {dy}}};
  const c10::SymInt channels = dy.sym_size(1);
  const std::array<c10::SymIntArrayRef, 3> shapes{x.sym_sizes(), weight.sym_sizes(), channels};
  const c10::List<bool> wanted = given.back().toBoolList();
  results.resize(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!wanted[i]) continue;
    Invocation gradient{.op = as_op(call.op->gradients[i].op), .arrays = arrays[i]};
    // The order decides the layout, so any strides will do.
    add_parameters(gradient, Sizes(shapes[i].begin(), shapes[i].end()), Sizes(shapes[i].size(), 0));
    gradient.parameters.append(forward.parameters);
    gradient.order = forward.order;
    try {
      results[i] = run(gradient)[0];
    } catch (const c10::ValueError&) {  // A gradient kernel checks the shapes only when it runs.
      return kArguments;
    }
  }
  return kTaken;
}

}  // namespace

Rules conv_rules() {
  return {{"convolution", convolution},
          {"convolution_in_mode", convolution_in_mode},
          {"convolution_gradients", convolution_gradients}};
}

}  // namespace halfulp::bindings::pytorch
