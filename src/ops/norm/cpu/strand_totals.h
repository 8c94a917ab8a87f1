#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "ops/norm/cpu/block.h"

namespace halfulp::norm {

// The gradients of the weight and the bias where each strand lies in one column, as a channel of a
// group norm or an instance norm does. They then follow from the strands' own sums, and need no
// pass of their own.
class StrandTotals {
 public:
  // The job must want the weight's gradient, and have it as the operand kColumn.
  explicit StrandTotals(const Job& job);

  // Several threads may call this at once.
  void add(const cpu::reduce::Block& block, Bounds weight, Bounds bias);

  // These write the gradients. They return a flag for each element that stays open, in the order of
  // its gradient's memory.
  [[nodiscard]] std::vector<uint8_t> write_weights() const;
  [[nodiscard]] std::vector<uint8_t> write_biases() const;

 private:
  // Both are rounded upward.
  struct Total {
    double upper = 0;
    double negated_lower = 0;

    bool write(const View& to, int64_t offset) const;
  };

  const Job& job_;
  std::vector<Total> weights_;  // Both are in the order of the weight's gradient in memory.
  std::vector<Total> biases_;
  std::mutex adding_;
};

}  // namespace halfulp::norm
