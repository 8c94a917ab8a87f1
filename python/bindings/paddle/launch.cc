// Hands tensors to a kernel, which gets its results and its scratch from Paddle's allocator.

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "paddle/operator.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"

// This is phi::GPUContext::stream(), which only a GPU build has, and whose header needs CUDA's.
extern "C" [[gnu::weak, gnu::visibility("default")]] void* stream_of(const phi::DeviceContext*) asm(
    "_ZNK3phi10GPUContext6streamEv");

namespace halfulp::bindings::custom {
namespace {

using enum phi::DataType;

// These are in the order of DType.
constexpr std::array kDataTypes{FLOAT16, BFLOAT16, FLOAT32, FLOAT64, BOOL,   INT8,  INT16,
                                INT32,   INT64,    UINT8,   UINT16,  UINT32, UINT64};

phi::DenseTensor& dense(const paddle::Tensor& tensor) {
  return static_cast<phi::DenseTensor&>(*tensor.impl());
}

ConstView view_of(const paddle::Tensor& tensor) {
  const Dims shape(tensor.shape());
  // Paddle has made every input contiguous, but a graph does not always fill in its strides.
  return {tensor.numel() == 0 ? nullptr : tensor.data(), dtype_of(tensor.dtype()), shape,
          Dims(contiguous(tensor.shape())),
          tensor.is_cpu() ? Device{} : Device{DeviceType::kCuda, tensor.place().GetDeviceId()}};
}

class TensorCall final : public Call {
 public:
  TensorCall(std::span<const Argument> arguments, const Numbers& order, const paddle::Place& place)
      : Call(arguments, order), place_(place) {
    if (place.GetType() != phi::AllocationType::GPU) return;
    context_.stream = stream_of(paddle::experimental::DeviceContextPool::Instance().Get(place));
    context_.scratch = [this](int64_t bytes) {
      return scratch_.emplace_back(custom::allocate({bytes}, {1}, UINT8, place_)).data();
    };
  }

  Tensors results;

 private:
  View allocate(const View& wanted) override {
    View view = wanted;
    paddle::Tensor& result = results.emplace_back(custom::allocate(
        {view.shape.begin(), view.shape.end()}, {view.strides.begin(), view.strides.end()},
        data_type_of(view.dtype), place_));
    view.data = result.numel() == 0 ? nullptr : result.data();
    return view;
  }

  paddle::Place place_;
  Tensors scratch_;
};

}  // namespace

Numbers contiguous(const Numbers& shape) {
  Numbers strides(shape.size());
  std::exclusive_scan(
      shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
      [](int64_t stride, int64_t length) { return stride * std::max<int64_t>(length, 1); });
  return strides;
}

paddle::DataType data_type_of(DType dtype) { return kDataTypes.at(static_cast<size_t>(dtype)); }

DType dtype_of(paddle::DataType type) {
  return static_cast<DType>(std::ranges::find(kDataTypes, type) - kDataTypes.begin());
}

paddle::Tensor allocate(const Numbers& shape, const Numbers& strides, paddle::DataType type,
                        const paddle::Place& place) {
  const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  paddle::Tensor tensor = paddle::experimental::empty({std::max<int64_t>(count, 1)}, type, place);
  dense(tensor).Resize(common::make_ddim(shape));
  if (count > 0) dense(tensor).set_strides(common::make_ddim(strides));
  return tensor;
}

std::vector<Argument> decode_parameters(const Numbers& encoded) {
  enum Tag : uint8_t { kNone, kInteger, kUnsigned, kReal, kList };
  std::vector<Argument> parameters;
  for (size_t i = 0; i < encoded.size(); i += 2) {
    const int64_t tag = encoded[i];
    const int64_t value = encoded.at(i + 1);
    Argument& parameter = parameters.emplace_back();
    if (tag == kInteger) parameter = value;
    if (tag == kUnsigned) parameter = std::bit_cast<uint64_t>(value);
    if (tag == kReal) parameter = std::bit_cast<double>(value);
    if (tag != kList) continue;
    if (value < 0 || value > std::ssize(encoded) - static_cast<int64_t>(i) - 2) {
      throw ValueError("halfulp: an operator's parameters are damaged");
    }
    parameter = Integers(encoded).subspan(i + 2, value);
    i += value;
  }
  return parameters;
}

Tensors launch(const Declaration& op, const Tensors& arrays,
               const std::vector<Argument>& parameters, const Numbers& order) {
  std::vector<Argument> arguments;
  for (const paddle::Tensor& array : arrays) {
    arguments.push_back(array.has_allocation() ? view_of(array) : Argument());
  }
  arguments.insert(arguments.end(), parameters.begin(), parameters.end());
  TensorCall call(arguments, order,
                  std::ranges::find_if(arrays, &paddle::Tensor::has_allocation)->place());
  op.kernel(call);
  return std::move(call.results);
}

}  // namespace halfulp::bindings::custom
