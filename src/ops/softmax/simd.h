#pragma once

#include <array>
#include <atomic>

#include "cpu/powers_of_two.h"
#include "cpu/reduce/rows.h"
#include "cpu/target.h"
#include "numeric/ball.h"
#include "ops/softmax/job.h"

namespace halfulp::cpu {

namespace scores {

// Data that defeats a tier mostly fills the array. So after two failures in a row, few blocks try.
class Attempts {
 public:
  template <class Attempt>
  bool make(const Attempt& attempt) {
    const unsigned before = failures_.load(std::memory_order_relaxed);
    const bool succeeds = (before < 2 || before % 16 == 0) && attempt();
    if (!succeeds || before != 0)
      failures_.store(succeeds ? 0 : before + 1, std::memory_order_relaxed);
    return succeeds;
  }

 private:
  std::atomic<unsigned> failures_ = 0;
};

// What the vector passes over all the blocks of a job share.
struct Work {
  const Job& job;
  const reduce::Rows& rows;
  Attempts& attempts;
  double divisor;
  double divisor_error;  // Relative. It is zero only if the divisor is exact and has few bits.
  // Whether a loss takes its exponentials in floats, which nearly always settle one half result.
  bool is_rough = false;
};

// A sum of losses, as whole + small, which is right to within the doubt. In a saturated row,
// `whole` may be a tie that only the sign of `small` decides.
struct LossSum {
  Expansion whole;
  Ball small;
};

}  // namespace scores

// Each of these works through one block, and leaves nothing in it open.
struct ScoreKernels {
  // For the formulas that have a result for each element.
  void (*elements)(const scores::Work& work, reduce::Block& block);
  // Writes each row's loss if there is no reduction, and otherwise adds it to the sum.
  void (*losses)(const scores::Work& work, reduce::Block& block, scores::LossSum& sum);
  // Adds g log p to kSums, and its magnitude to kSizes. Returns a bound on each term's relative
  // error, which is infinite if a row needs plain code.
  double (*class_terms)(const scores::Work& work, reduce::Block& block);
  void (*squared_error)(const scores::SquaredError& problem, const reduce::Rows& rows,
                        reduce::Block& block, bool is_summed);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, ScoreKernels, score_kernels)

}  // namespace halfulp::cpu
