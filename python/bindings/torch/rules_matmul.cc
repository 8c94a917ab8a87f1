// The drop-in's rules for matrix products.

#include <ATen/ops/einsum.h>
#include <ATen/ops/gelu.h>

#include <cctype>

#include "torch/internals.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// If a length depends on data, this holds, and the compiled function checks it when it runs.
bool are_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

// Unlike `matmul`, an op such as `bmm` has fixed ranks and does not broadcast its batch.
bool have_ranks(const at::Tensor& a, const at::Tensor& b, Constants ranks) {
  return a.dim() == ranks[0] && b.dim() == ranks[1] &&
         (a.dim() < 3 || are_equal(a.sym_size(0), b.sym_size(0)));
}

// The constants, if there are any, are the ranks of the two arrays.
Verdict product(Given /*given*/, Constants constants, Invocation& call) {
  const bool fits = constants.empty() || have_ranks(call.arrays[0], call.arrays[1], constants);
  return fits && have_one_dtype(call.arrays) ? kTaken : kArguments;
}

Verdict linear(Given /*given*/, Constants /*constants*/, Invocation& call) {
  // For a matrix and a bias, PyTorch calls `addmm`, which takes no vector as its weight.
  const bool is_refused =
      call.arrays[0].dim() == 2 && call.arrays[1].dim() == 1 && call.arrays[2].defined();
  return !is_refused && have_one_dtype(call.arrays) ? kTaken : kArguments;
}

// Whether x has the shape of a @ b, where neither of those is broadcast.
bool is_shaped_like_product(const at::Tensor& x, const at::Tensor& a, const at::Tensor& b) {
  Sizes shape(a.sym_sizes().begin(), a.sym_sizes().end() - 1);
  if (b.dim() > 1) shape.push_back(b.sym_size(-1));
  return std::ranges::equal(x.sym_sizes(), shape, are_equal);
}

// The constants are the ranks of the two factors.
Verdict scaled_product(Given given, Constants constants, Invocation& call) {
  const Tensors& arrays = call.arrays;
  if (!have_one_dtype(arrays) || !have_ranks(arrays[1], arrays[2], constants)) return kArguments;
  if (call.is_in_place && !is_shaped_like_product(arrays[0], arrays[1], arrays[2])) {
    return kArguments;
  }
  for (const c10::IValue& scale : given.slice(3, 2)) {
    if (!is_scale(scale.toScalar())) return kArguments;
    add_parameters(call, c10::Scalar(scale.toScalar().toDouble()));
  }
  return kTaken;
}

// A sum of products over a batch is one product, whose inner axis runs through the whole batch.
Verdict summed_products(Given given, Constants /*constants*/, Invocation& call) {
  at::Tensor& a = call.arrays[1];
  at::Tensor& b = call.arrays[2];
  if (!have_ranks(a, b, {3, 3}) || !are_equal(a.sym_size(2), b.sym_size(1))) return kArguments;
  a = a.transpose(0, 1).flatten(1, 2);
  b = b.flatten(0, 1);
  return scaled_product(given, {2, 2}, call);
}

// The fused paths of PyTorch's transformer layers call this op.
Verdict activated_product(Given given, Invocation& call, Tensors& results) {
  if (scaled_product(given, {2, 2}, call) != kTaken) return kArguments;
  const at::Tensor y = call.arrays[0].addmm(call.arrays[1], call.arrays[2], given[3].toScalar(),
                                            given[4].toScalar());
  results.push_back(given[5].toBool() ? at::gelu(y) : y.relu());
  return kTaken;
}

// Makes two lengths equal, if they are or if one of them is 1.
bool broadcast(c10::SymInt& a, c10::SymInt& b) {
  const auto is_one = [](const c10::SymInt& length) { return are_known({length}) && length == 1; };
  if (is_one(a)) a = b;
  if (is_one(b)) b = a;
  return are_equal(a, b);
}

// One side of `tensordot`, with the axes that are summed over apart from those that are kept.
struct Contracted {
  // Returns false if an axis is out of range or named twice.
  bool split(const at::Tensor& tensor, const std::vector<int64_t>& axes) {
    const int64_t rank = tensor.dim();
    for (const int64_t axis : axes) {
      if (axis < -rank || axis >= rank || is_summed((axis + rank) % rank)) return false;
      summed.push_back((axis + rank) % rank);
    }
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (!is_summed(axis)) kept.push_back(axis);
    }
    shape.append(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
    return true;
  }

  [[nodiscard]] bool is_summed(int64_t axis) const {
    return std::ranges::find(summed, axis) != summed.end();
  }

  [[nodiscard]] c10::SymInt count(const Order& axes) const {
    c10::SymInt elements = 1;
    for (const int64_t axis : axes) elements *= shape[axis];
    return elements;
  }

  [[nodiscard]] at::Tensor matrix(const at::Tensor& tensor, Order rows,
                                  const Order& columns) const {
    const Sizes lengths{count(rows), count(columns)};
    rows.append(columns);
    return tensor.expand_symint(shape).permute(rows).reshape_symint(lengths);
  }

  Order summed;
  Order kept;
  Sizes shape;
};

// PyTorch would round each product in a full contraction of tensors that are not contiguous, and
// would sum along a broadcast axis before it multiplies.
Verdict tensordot(Given given, Invocation& call, Tensors& results) {
  const at::Tensor& a = call.arrays[0];
  const at::Tensor& b = call.arrays[1];
  Contracted left;
  Contracted right;
  if (!left.split(a, given[2].toIntVector()) || !right.split(b, given[3].toIntVector()) ||
      left.summed.size() != right.summed.size() || !have_one_dtype(call.arrays)) {
    return kArguments;
  }
  for (size_t i = 0; i < left.summed.size(); ++i) {
    if (!broadcast(left.shape[left.summed[i]], right.shape[right.summed[i]])) return kArguments;
  }
  Sizes shape;
  for (const int64_t axis : left.kept) shape.push_back(left.shape[axis]);
  for (const int64_t axis : right.kept) shape.push_back(right.shape[axis]);
  const at::Tensor rows = left.matrix(a, left.kept, left.summed);
  const at::Tensor columns = right.matrix(b, right.summed, right.kept);
  // Autocast must meet the same inner op as in PyTorch, since it casts for `mm` but not for `dot`.
  results.push_back(shape.empty() ? rows.flatten().dot(columns.flatten())
                                  : rows.mm(columns).reshape_symint(shape));
  return kTaken;
}

// PyTorch would round each product before it adds them.
Verdict vecdot(Given given, Invocation& call, Tensors& results) {
  const int64_t rank = std::max(call.arrays[0].dim(), call.arrays[1].dim());
  const int64_t axis = given[2].toInt();
  if (axis < -rank || axis >= rank || !have_one_dtype(call.arrays)) return kArguments;
  at::Tensor& a = call.arrays[0];
  at::Tensor& b = call.arrays[1];
  if (a.dim() == 1 && b.dim() == 1) {  // PyTorch does not broadcast two vectors.
    results.push_back(a.vdot(b));
    return kTaken;
  }
  for (at::Tensor& array : call.arrays) {
    while (array.dim() < rank) array = array.unsqueeze(0);
    array = array.movedim(axis, -1);
  }
  Sizes a_shape(a.sym_sizes().begin(), a.sym_sizes().end());
  Sizes b_shape(b.sym_sizes().begin(), b.sym_sizes().end());
  for (int64_t i = 0; i < rank - 1; ++i) {
    if (Sizes pair{a_shape[i], b_shape[i]}; !broadcast(pair[0], pair[1])) return kArguments;
  }
  if (!broadcast(a_shape.back(), b_shape.back())) return kArguments;
  const at::Tensor rows = a.expand_symint(a_shape).unsqueeze(-2);
  results.push_back(rows.matmul(b.expand_symint(b_shape).unsqueeze(-1)).squeeze({-2, -1}));
  return kTaken;
}

// Whether an equation of two operands sums over some labels, all of which both operands have.
bool is_contraction(std::string_view equation) {
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  const std::string_view left = equation.substr(0, comma);
  const std::string_view right = equation.substr(comma + 1, arrow - comma - 1);
  bool sums = false;
  for (const char label : equation.substr(0, arrow)) {
    if (std::isalpha(static_cast<unsigned char>(label)) == 0) continue;
    const bool is_summed = arrow == std::string_view::npos
                               ? std::ranges::count(equation, label) > 1
                               : equation.find(label, arrow) == std::string_view::npos;
    if (!is_summed) continue;
    if (std::ranges::count(left, label) == 0 || std::ranges::count(right, label) == 0) return false;
    sums = true;
  }
  return sums;
}

// Autocast reaches `einsum` only through `bmm`, which PyTorch skips if the summed axes have length
// 1. So padding such an axis would change the dtype of the result.
bool needs_no_cast(Given given, bool /*is_in_place*/) {
  const c10::ArrayRef<c10::IValue> operands = given[1].toListRef();
  if (!at::autocast::is_autocast_enabled(at::kCPU) || operands.size() != 2) return true;
  const auto may_be_cast = [](const c10::IValue& value) {
    const at::Tensor& x = value.toTensor();
    return x.is_cpu() && x.is_floating_point() && x.scalar_type() != at::kDouble;
  };
  const auto is_cast = [](const c10::IValue& value) {
    return value.toTensor().scalar_type() == at::autocast::get_autocast_dtype(at::kCPU);
  };
  return !std::ranges::all_of(operands, may_be_cast) || std::ranges::all_of(operands, is_cast) ||
         !is_contraction(given[0].toStringRef());
}

Verdict cast_contraction(Given given, Invocation& /*call*/, Tensors& results) {
  std::vector<at::Tensor> operands = given[1].toTensorVector();
  for (at::Tensor& x : operands) x = x.to(at::autocast::get_autocast_dtype(at::kCPU));
  results.push_back(at::einsum(given[0].toStringRef(), operands));
  return kTaken;
}

}  // namespace

Rules matmul_rules() {
  return {{"product", product},
          {"linear", linear},
          {"scaled_product", scaled_product},
          {"summed_products", summed_products},
          {"activated_product", activated_product},
          {"tensordot", tensordot},
          {"vecdot", vecdot},
          {"needs_no_cast", needs_no_cast},
          {"cast_contraction", cast_contraction}};
}

}  // namespace halfulp::bindings::pytorch
