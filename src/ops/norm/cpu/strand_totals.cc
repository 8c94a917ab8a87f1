#include "ops/norm/cpu/strand_totals.h"

#include "core/element.h"
#include "core/layout.h"
#include "core/loop.h"
#include "cpu/float_mode.h"

namespace halfulp::norm {

StrandTotals::StrandTotals(const Job& job)
    : job_(job), weights_(element_count(job.first.shape)), biases_(weights_.size()) {}

void StrandTotals::add(const cpu::reduce::Block& block, Bounds weight, Bounds bias) {
  const std::scoped_lock lock(adding_);
  const cpu::RoundUpward upward;
  for (int64_t place = 0; place < block.size(); ++place) {
    const int64_t column = block.offset(place, kColumn);
    weights_[column].upper += weight.upper[place];
    weights_[column].negated_lower -= weight.lower[place];
    biases_[column].upper += bias.upper[place];
    biases_[column].negated_lower -= bias.lower[place];
  }
}

bool StrandTotals::Total::write(const View& to, int64_t offset) const {
  return with_format(to.dtype, [&]<class F>(F) {
    const auto round = [](double end) -> uint64_t {
      const uint64_t bits = from_double<F>(end);
      return bits == F::kSign ? 0 : bits;
    };
    const uint64_t bits = round(upper);
    write_element(to.data, to.dtype, offset, bits);
    return bits == round(-negated_lower);
  });
}

std::vector<uint8_t> StrandTotals::write_weights() const {
  const cpu::DefaultFloatMode mode;
  std::vector<uint8_t> is_open(weights_.size());
  for (int64_t i = 0; i < std::ssize(weights_); ++i) {
    is_open[i] = weights_[i].write(job_.first, i) ? 0 : 1;
  }
  return is_open;
}

std::vector<uint8_t> StrandTotals::write_biases() const {
  const cpu::DefaultFloatMode mode;
  std::vector<uint8_t> is_open(biases_.size());
  Loop<2>(job_.first.shape, {job_.first.strides, job_.second.strides})
      .for_each([&](const auto& at) {
        is_open[at[1]] = biases_[at[0]].write(job_.second, at[1]) ? 0 : 1;
      });
  return is_open;
}

}  // namespace halfulp::norm
