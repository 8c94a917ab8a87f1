// The drop-in's rule for the LSTM, which PyTorch gives to oneDNN as a whole. It makes its other
// recurrent layers of ops that are taken, and this rule makes the LSTM of the same ones.

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>

#include "torch/internals.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// One direction of one layer.
struct LstmPass {
  // x is [steps, batch, features], or if `batch_sizes` are given, the steps' rows one after
  // another. Each sequence's state ends as that after its own last step.
  at::Tensor run(const at::Tensor& x, c10::IntArrayRef batch_sizes, bool is_reversed) {
    const at::Tensor inputs = at::linear(x, weights[0], bias(2));
    std::vector<at::Tensor> steps =
        batch_sizes.empty() ? inputs.unbind() : inputs.split_with_sizes(batch_sizes);
    for (size_t i = 0; i < steps.size(); ++i) {
      const size_t number = is_reversed ? steps.size() - 1 - i : i;
      if (batch_sizes.empty() || batch_sizes[number] == hidden.size(0)) {
        advance(steps[number]);
        steps[number] = hidden;
        continue;
      }
      const int64_t rows = batch_sizes[number];
      LstmPass running{weights, hidden.slice(0, 0, rows), cell.slice(0, 0, rows)};
      running.advance(steps[number]);
      steps[number] = running.hidden;
      hidden = at::cat({running.hidden, hidden.slice(0, rows)});
      cell = at::cat({running.cell, cell.slice(0, rows)});
    }
    return batch_sizes.empty() ? at::stack(steps) : at::cat(steps);
  }

  void advance(const at::Tensor& input) {
    const std::vector gates = at::linear(hidden, weights[1], bias(3)).add(input).chunk(4, 1);
    cell = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
    hidden = gates[3].sigmoid().mul(cell.tanh());
    // A last weight after the pairs projects the result.
    if (weights.size() % 2 == 1) hidden = at::linear(hidden, weights.back());
  }

  [[nodiscard]] std::optional<at::Tensor> bias(size_t i) const {
    return weights.size() >= 4 ? std::optional(weights[i]) : std::nullopt;
  }

  c10::ArrayRef<at::Tensor> weights;
  at::Tensor hidden;
  at::Tensor cell;
};

Verdict lstm(Given given, Invocation& call, Tensors& results) {
  // A packed sequence comes with its batch sizes, and without `batch_first` at the end.
  const bool is_packed = given[1].isTensor();
  std::vector<int64_t> batch_sizes;
  if (is_packed) {
    const at::Tensor& sizes = given[1].toTensor();
    if (sizes.dim() != 1 || sizes.scalar_type() != at::kLong) return kArguments;
    for (const at::Tensor& size : sizes.unbind()) batch_sizes.push_back(size.item<int64_t>());
    if (batch_sizes.empty()) return kEmpty;
    given = given.slice(1);
  }
  std::vector<at::Tensor> state = given[1].toTensorVector();
  const std::vector<at::Tensor> weights = given[2].toTensorVector();
  const int64_t layers = given[4].toInt();
  const int64_t directions = given[7].toBool() ? 2 : 1;
  const bool is_batch_first = !is_packed && given[8].toBool();
  const auto is_state = [&](const at::Tensor& it) {
    return it.dim() == 3 && it.sym_size(0) == layers * directions;
  };
  if (call.arrays[0].dim() != (is_packed ? 2 : 3)) return kRank;
  if (layers < 1 || state.size() != 2 || !std::ranges::all_of(state, is_state)) return kArguments;
  const bool projects = state[0].sym_size(2) != state[1].sym_size(2);
  const int64_t per_pass = (given[3].toBool() ? 4 : 2) + (projects ? 1 : 0);
  if (std::ssize(weights) != layers * directions * per_pass) return kArguments;
  at::Tensor x = is_batch_first ? call.arrays[0].transpose(0, 1) : call.arrays[0];
  if (x.sym_size(0) == 0) return kEmpty;
  // Autocast narrows the state for oneDNN's LSTM, which PyTorch uses unless there is a projection.
  if (at::autocast::is_autocast_enabled(at::kCPU) && !projects) {
    for (at::Tensor& it : state) it = it.to(at::autocast::get_autocast_dtype(at::kCPU));
  }

  std::vector<at::Tensor> hiddens;
  std::vector<at::Tensor> cells;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = at::dropout(x, given[5].toDouble(), given[6].toBool());
    std::vector<at::Tensor> outputs;
    for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      LstmPass pass{c10::ArrayRef(weights).slice(i * per_pass, per_pass), state[0][i], state[1][i]};
      outputs.push_back(pass.run(x, batch_sizes, /*is_reversed=*/i % directions == 1));
      hiddens.push_back(pass.hidden);
      cells.push_back(pass.cell);
    }
    x = at::cat(outputs, -1);
  }
  results.append({is_batch_first ? x.transpose(0, 1) : x, at::stack(hiddens), at::stack(cells)});
  return kTaken;
}

}  // namespace

Rules recurrent_rules() { return {{"lstm", lstm}}; }

}  // namespace halfulp::bindings::pytorch
