// The drop-in's rules for pooling. The one constant is the number of spatial axes.

#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

struct Pooling {
  Sizes kernel{};
  Sizes stride{};
  Sizes padding{};
  Sizes dilation{};
  bool ceil_mode = false;
  Sizes output_size{};
  bool exclusive = true;
  Parameter divisor{};
};

Verdict take_pooling(Pooling&& pooling, int64_t rank, Invocation& call) {
  add_parameters(call, channels_first(rank), std::move(pooling.kernel), std::move(pooling.stride),
                 std::move(pooling.padding), std::move(pooling.dilation),
                 /*same_padding*/ c10::Scalar(false), c10::Scalar(pooling.ceil_mode),
                 std::move(pooling.output_size), c10::Scalar(pooling.exclusive),
                 std::move(pooling.divisor));
  return kTaken;
}

// An image without a batch axis gives a contiguous result.
Order pooled_order(const at::Tensor& x, int64_t rank) {
  return x.dim() == rank + 2 ? suggested_order(x) : contiguous_order(x.dim());
}

const c10::SymInt& along(const Sizes& values, int64_t axis) {
  return values[values.size() == 1 ? 0 : axis];
}

Verdict check_windows(const at::Tensor& x, int64_t rank, const Pooling& pooling) {
  if (const Verdict verdict = check_image(x, rank); verdict != kTaken) return verdict;
  if (!is_per_axis(pooling.kernel, rank) || !is_per_axis(pooling.padding, rank)) return kArguments;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (along(pooling.padding, axis) > along(pooling.kernel, axis) / 2) return kArguments;
  }
  return kTaken;
}

Verdict max_pool(Given given, Constants constants, Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  const int64_t rank = constants[0];
  Pooling pooling{sizes_from(given[1]), sizes_from(given[2]), sizes_from(given[3]),
                  sizes_from(given[4]), given[5].toBool()};
  if (!is_per_axis(pooling.dilation, rank)) return kArguments;
  if (const Verdict verdict = check_windows(x, rank, pooling); verdict != kTaken) return verdict;
  call.order = pooled_order(x, rank);
  if (rank == 3 && x.dim() == 4) {
    if (!x.is_contiguous() && x.detach().movedim(0, -1).is_contiguous()) {
      call.order = {1, 2, 3, 0};
    } else if (suggested_order(x) != call.order) {
      return kArguments;  // PyTorch refuses what looks like a 2d channels-last tensor.
    }
  }
  // Only for a gradient does PyTorch go by way of its 2d op, which keeps the channels last.
  if (rank == 1 && x.dim() == 3 && needs_gradient(call) && x.sym_stride(1) <= x.sym_stride(2) &&
      suggested_order(x.detach().unsqueeze(2))[1] != 1) {
    call.order = {0, 2, 1};
  }
  return take_pooling(std::move(pooling), rank, call);
}

Verdict avg_pool(Given given, Constants constants, Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  const int64_t rank = constants[0];
  Pooling pooling{.kernel = sizes_from(given[1]),
                  .stride = sizes_from(given[2]),
                  .padding = sizes_from(given[3]),
                  .ceil_mode = given[4].toBool(),
                  .exclusive = !given[5].toBool(),
                  .divisor = number_or_none(given[6])};
  if (const Verdict verdict = check_windows(x, rank, pooling); verdict != kTaken) return verdict;
  for (int64_t axis = 0; rank == 3 && axis < rank; ++axis) {
    if (along(pooling.kernel, axis) > x.sym_size(axis - rank)) return kArguments;
  }
  call.order = rank == 3 ? contiguous_order(x.dim()) : pooled_order(x, rank);
  return take_pooling(std::move(pooling), rank, call);
}

bool is_not_one(const c10::SymInt& size) { return size.maybe_as_int() != 1; }

// With kMeansIfGlobal, PyTorch takes a mean if every output size is 1, and keeps x's format.
template <bool kMeansIfGlobal>
Verdict adaptive_pool(Given given, Constants constants, Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  const int64_t rank = constants[0];
  Pooling pooling{.output_size = sizes_from(given[1])};
  if (const Verdict verdict = check_image(x, rank); verdict != kTaken) return verdict;
  if (std::ssize(pooling.output_size) != rank) return kArguments;
  if (!are_known(pooling.output_size)) return kUnknownSize;
  bool is_global = true;
  for (const c10::SymInt& size : pooling.output_size) {
    if (size < 1) return kArguments;
    is_global = is_global && rank == 3 && size == 1;
  }
  call.is_tied_to_input = !kMeansIfGlobal || std::ranges::any_of(pooling.output_size, is_not_one);
  const bool keeps_format = rank == 2 || (kMeansIfGlobal && is_global);
  call.order = keeps_format ? pooled_order(x, rank) : contiguous_order(x.dim());
  return take_pooling(std::move(pooling), rank, call);
}

}  // namespace

Rules pool_rules() {
  return {{"max_pool", max_pool},
          {"avg_pool", avg_pool},
          {"adaptive_pool", adaptive_pool<false>},
          {"adaptive_pool_or_mean", adaptive_pool<true>}};
}

}  // namespace halfulp::bindings::pytorch
