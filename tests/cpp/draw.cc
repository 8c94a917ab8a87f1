#include "draw.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/dtype.h"
#include "core/layout.h"

namespace halfulp::test {
namespace {

// The bits in `varying` are random, and the others are those of `base`.
struct Values {
  uint16_t base;
  uint16_t varying;
};

constexpr std::array<Values, 11> kValues{{
    {0x3800, 0x87FF},  // A few binades...
    {0x3000, 0x8FFF},
    {0x3C00, 0x03FF},
    {0x2000, 0x9FFF},
    {0x3800, 0xC001},  // ...a few values, which tie and cancel...
    {0x3800, 0x8001},
    {0x0000, 0x8000},
    {0x0000, 0x80FF},  // ...subnormals...
    {0x7800, 0x83FF},  // ...the largest of each format...
    {0x7F00, 0x807F},
    {0x0000, 0xFFFF},  // ...and anything.
}};

constexpr std::array<uint16_t, 12> kSpecials{0x0000, 0x8000, 0x0001, 0x8001, 0x7BFF, 0x7C00,
                                             0xFC00, 0x7F7F, 0x7F80, 0xFF80, 0x7FFF, 0xFFC1};

// On a tie of a half format, or just beside one.
template <class Wide, class F>
BitsOf<Wide> near_tie(uint16_t half, uint64_t random) {
  const double middle = (to_double<F>(half) + to_double<F>(half + 1)) / 2;
  return from_double<Wide>(middle) + random % 3 - 1;
}

enum class FactorKind : uint8_t {
  kOrdinary,
  kIntegers,    // Their sums are exact in doubles, and often ties.
  kBrokenTies,  // Integers, and some values too small for a double sum to keep.
  kCancelling,  // Ones, and some values so large that a double sum loses the ones beside them.
  kAnyExponent,
  kSubnormalSums,
  kLikeOtherInputs,
};

template <class F>
BitsOf<F> factor_value(FactorKind kind, uint64_t random) {
  using T = BitsOf<F>;
  const T sign = random >> 63 != 0 ? F::kSign : 0;
  const bool is_rare = (random >> 58 & 15) == 0;
  const auto binade = [](uint64_t biased) { return static_cast<T>(biased << F::kFractionBits); };
  const auto few_binades_from = [&](int biased) { return binade(biased) + random % binade(4); };
  switch (kind) {
    case FactorKind::kOrdinary:
      return sign | few_binades_from(F::kBias - 3);
    case FactorKind::kBrokenTies:
      if (is_rare) return sign | 1;
      [[fallthrough]];
    case FactorKind::kIntegers:
      return sign | round_to<F>(false, random % 32, F::kFractionBits > 10 ? 0 : -1, false);
    case FactorKind::kCancelling:
      return sign | binade(is_rare ? F::kBias + std::min(F::kBias, 60) : F::kBias - 14);
    case FactorKind::kAnyExponent:
      return sign | random % binade(F::kBias + F::kBias / 2);
    default:
      return sign | few_binades_from((F::kBias - F::kFractionBits) / 2);
  }
}

}  // namespace

int64_t Draw::below(int64_t limit) {
  if (bits_) return static_cast<int64_t>(bits_->next() % limit);
  uint64_t value = 0;
  for (int64_t rest = limit - 1; rest > 0 && !script_.empty(); rest >>= 8) {
    value = value << 8 | script_.front();
    script_ = script_.subspan(1);
  }
  return static_cast<int64_t>(value % limit);
}

Dims Draw::shape(int64_t rank, int64_t most_elements) {
  Dims shape;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t length = pick({1, 1, 2, 3, 7, 16, 32, 64, 100, 301, 1024, 0, 0, 0, 0, -1});
    shape.push_back(length > 0 ? length : 1 + below(length == 0 ? 70 : most_elements));
  }
  if (rank == 0) return shape;
  const auto size = [&] {
    return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
  };
  for (int64_t i = below(rank); size() > static_cast<double>(most_elements); ++i) {
    int64_t& length = shape[static_cast<int>(i % rank)];
    length = (length + 1) / 2;
  }
  if (one_in(50)) shape[static_cast<int>(below(rank))] = 0;
  return shape;
}

Dims Draw::strides(const Dims& shape, bool dense) {
  const int rank = shape.size();
  std::array<int, kMaxRank> order{};  // Outermost first.
  std::iota(order.begin(), order.end(), 0);
  const int64_t layout = one_in(6) ? below(kLayouts) : layout_;
  if (layout >= 12) {
    Bits shuffler{static_cast<uint64_t>(layout)};
    for (int i = rank - 1; i > 0; --i) std::swap(order[i], order[shuffler.next() % (i + 1)]);
  } else if (layout >= 7 && rank > 2) {  // Channels last.
    std::rotate(order.begin() + 1, order.begin() + 2, order.begin() + rank);
  }
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = rank - 1; i >= 0; --i) {
    const int64_t step = dense ? 1 : pick({1, 1, 1, 1, -1, -1, 2, 0});
    strides[order[i]] = stride * step;
    stride *= std::max<int64_t>(shape[order[i]] * std::abs(step), 1);
    if (shape[order[i]] == 1 && one_in(8)) strides[order[i]] = pick({0, 1, -7, int64_t{1} << 36});
    if (!dense) stride += pick({0, 0, 0, 1, 5});
  }
  return strides;
}

Array Draw::result(DType dtype, const Dims& shape) {
  return Array{dtype, shape, strides(shape, true), one_in(2)};
}

Array Draw::input(DType dtype, const Dims& shape) {
  Array array{dtype, shape, strides(shape, !one_in(4)), one_in(2)};
  fill(array);
  array.freeze();
  return array;
}

Array Draw::factor(DType dtype, const Dims& shape) {
  const auto kind = static_cast<FactorKind>(one_in(6) ? below(kKindsOfFactors) : factors_);
  if (kind == FactorKind::kLikeOtherInputs) return input(dtype, shape);
  Array array{dtype, shape, strides(shape, !one_in(4)), one_in(2)};
  Bits bits{static_cast<uint64_t>(below(256))};
  const bool has_zeros = one_in(4);  // As after a ReLU.
  const int64_t non_finite = pick({0, 0, 0, 0, 0, 0, 1, 3});
  with_format(dtype, [&]<class F>(F) {
    const std::span<BitsOf<F>> values = array.memory<BitsOf<F>>();
    for (BitsOf<F>& value : values) {
      value = factor_value<F>(kind, bits.next());
      if (has_zeros && F::is_negative(value)) value = 0;
    }
    const std::array<BitsOf<F>, 3> specials{F::kInfinity, F::kSign | F::kInfinity, F::kMagnitude};
    for (int64_t i = 0; i < non_finite && !values.empty(); ++i) {
      const uint64_t random = bits.next();
      values[(random >> 8) % values.size()] = specials[random % specials.size()];
    }
  });
  array.freeze();
  return array;
}

void Draw::fill(const Array& array) {
  Bits bits{static_cast<uint64_t>(below(256))};
  const DType dtype = array.view().dtype;
  if (size_of(dtype) == 1) {
    const auto density = pick<uint64_t>({128, 0, 8, 248, 256});  // Of 256.
    for (uint8_t& byte : array.memory()) {
      const uint64_t random = bits.next();
      byte = random % 256 < density ? 1 + (random >> 8) % 255 : 0;
    }
    return;
  }
  const Values values = kValues[below(kValues.size())];
  const bool has_zeros = one_in(4);                             // As after a ReLU.
  const auto specials = pick<uint64_t>({0, 0, 0, 1, 16, 256});  // Of 1024.
  for (uint16_t& half : array.memory<uint16_t>()) {
    const uint64_t random = bits.next();
    half = values.base | (random & values.varying);
    if (has_zeros && half >= 0x8000) half = 0;
    if ((random >> 16) % 1024 < specials) half = kSpecials[(random >> 32) % kSpecials.size()];
  }
  if (is_half(dtype) || !is_floating(dtype) || one_in(2)) return;
  with_format(dtype, [&]<class Wide>(Wide) {
    for (BitsOf<Wide>& wide : array.memory<BitsOf<Wide>>()) {
      const uint64_t random = bits.next();
      wide = (random % 2 == 0 ? near_tie<Wide, Float16> : near_tie<Wide, BFloat16>)(wide, random);
    }
  });
}

}  // namespace halfulp::test
