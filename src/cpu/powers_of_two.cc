#include "cpu/powers_of_two.h"

#include <pthread.h>

#include "numeric/ball.h"

namespace halfulp::cpu {

// Unlike the lock of a local static, pthread_once starts afresh after a fork.
const PowersOfTwo& powers_of_two() {
  static constinit PowersOfTwo powers{};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    for (int j = 0; j < PowersOfTwo::kCount; ++j) {
      const Ball power =
          j == 0 ? 1 : exp(Ball::ln2() * (static_cast<double>(j) / PowersOfTwo::kCount));
      powers.nearest[j] = power.nearest();
      powers.after_nearest[j] = power.low();
      powers.leading[j] = leading_bits(power.nearest(), 26);
      powers.after_leading[j] = (power - powers.leading[j]).nearest();
    }
  });
  return powers;
}

}  // namespace halfulp::cpu
