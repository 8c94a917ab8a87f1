// A kernel as a user might write it: the mean of each row of a bfloat16 matrix.

#include <bit>
#include <cmath>
#include <cstdint>

namespace {

float Widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t Truncate(float value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
}

uint16_t RoundToNearest(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

}  // namespace

extern "C" void row_means(const uint16_t* x, uint16_t* means, int64_t rows, int64_t columns,
                          bool truncate) {
  for (int64_t row = 0; row < rows; ++row) {
    float sum = 0;
    for (int64_t column = 0; column < columns; ++column) sum += Widen(x[row * columns + column]);
    const float mean = sum / static_cast<float>(columns);
    means[row] = truncate ? Truncate(mean) : RoundToNearest(mean);
  }
}
