#pragma once

#include <cstdint>
#include <optional>

#include "halfulp/array.h"

namespace halfulp {

class Ball;
class Interval;

// Whether a result that is zero, or that underflows, keeps its sign.
enum class Zeros : uint8_t { kPositive, kSigned };

// A value within a relative 2^-kNearTieBits of a tie is rounded as that tie, which bounds the work.
inline constexpr int kNearTieBits = 512;

// The bits of the number in a floating dtype, if all that it may be rounds alike.
std::optional<uint64_t> rounded(const Ball& number, DType dtype, Zeros zeros);
std::optional<uint64_t> rounded(const Interval& number, DType dtype, Zeros zeros);

}  // namespace halfulp
