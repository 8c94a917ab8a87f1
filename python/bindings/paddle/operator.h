#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "declaration.h"
#include "paddle/phi/api/ext/op_meta_info.h"

// The bridge to Paddle, which makes each op a custom operator. _backends/paddle/operators.py names
// the operators' inputs, outputs and attributes, and says what each is for.
namespace halfulp::bindings::custom {

using Numbers = std::vector<int64_t>;
using Tensors = std::vector<paddle::Tensor>;  // An absent one is undefined.

// The attributes that every operator has, in this order.
enum Attribute : uint8_t { kName, kParameters, kOrder, kGivenArrays, kWantedArrays, kGraphResults };

// launch.cc

// The strides of a contiguous tensor.
Numbers contiguous(const Numbers& shape);

paddle::DataType data_type_of(DType dtype);
DType dtype_of(paddle::DataType type);

// A tensor with these dimensions, which has memory even if it has no elements. Paddle takes a
// tensor without memory for one that a kernel forgot.
paddle::Tensor allocate(const Numbers& shape, const Numbers& strides, paddle::DataType type,
                        const paddle::Place& place);

// The arguments point into `encoded`.
std::vector<Argument> decode_parameters(const Numbers& encoded);

Tensors launch(const Declaration& op, const Tensors& arrays,
               const std::vector<Argument>& parameters, const Numbers& order);

}  // namespace halfulp::bindings::custom
