// Writes the tables of lgamma and digamma, as the initialiser that src/ops/pointwise/cuda.cu needs.

#include <bit>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <limits>

#include "numeric/formats.h"
#include "ops/pointwise/gamma.h"

namespace halfulp {
namespace {

// A derivative in float32. One that float32 cannot hold to 24 bits is NaN.
template <Half F>
float rough(double derivative) {
  using Limits = std::numeric_limits<float>;
  const double size = std::abs(derivative);
  // If even the largest finite dy gives a product that rounds to zero, zero serves as well.
  if (from_double<F>(size * to_double<F>(F::kInfinity - 1)) == 0) {
    return std::signbit(derivative) ? -0.0F : 0.0F;
  }
  const bool is_out_of_range = size < Limits::min() || (size > Limits::max() && !std::isinf(size));
  return is_out_of_range ? Limits::quiet_NaN() : static_cast<float>(derivative);
}

template <Half F>
void print_tables(std::ostream& out) {
  const auto print = [&](const auto& bits_at) {
    out << "{\n";
    for (int x = 0; x < 1 << 16; ++x) out << "0x" << std::hex << bits_at(to_double<F>(x)) << ",\n";
    out << "},\n";
  };
  out << "{\n";
  print([](double x) { return from_double<F>(log_gamma(x)); });
  print([](double x) { return std::bit_cast<uint32_t>(rough<F>(digamma(x))); });
  print([](double x) { return std::bit_cast<uint64_t>(digamma(x)); });
  out << "},\n";
}

}  // namespace
}  // namespace halfulp

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ofstream out(argv[1]);
  halfulp::print_tables<halfulp::Float16>(out);
  halfulp::print_tables<halfulp::BFloat16>(out);
  out.close();
  return out ? 0 : 1;
}
