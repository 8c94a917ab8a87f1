#include "ops/pad/plan.h"

#include <bit>
#include <cmath>
#include <iomanip>
#include <variant>

#include "core/checks.h"
#include "core/dtype.h"
#include "core/layout.h"

namespace halfulp {
namespace {

// Two periods of the longest axis fit 64 bits.
constexpr int64_t kLongestPaddedAxis = int64_t{1} << 61;

// Works on the bits, so that the caller's flushing of subnormals has no say.
bool is_zero(const Scalar& value) {
  if (const auto* real = std::get_if<double>(&value)) {
    return (std::bit_cast<uint64_t>(*real) & Float64::kMagnitude) == 0;
  }
  return std::visit([](auto number) { return number == 0; }, value);
}

[[noreturn]] void refuse_value(const Scalar& value, const auto&... rule) {
  std::visit(
      [&](auto number) { Checks("pad").fail(rule..., ", got ", std::setprecision(17), number); },
      value);
  __builtin_unreachable();
}

PadAxis plan_axis(const Checks& check, int64_t length, int64_t before, int64_t after,
                  PadMode mode) {
  const auto refuse = [&](const char* rule) {
    check.fail(rule, ", got pad [", before, ", ", after, "] on an axis of length ", length);
  };
  const Int128 outputs = Int128{length} + before + after;
  if (outputs < 0) refuse("pad must not crop more than there is");
  if (outputs > INT64_MAX || length > kLongestPaddedAxis) refuse("the size must fit 64 bits");
  if (length == 0 && outputs > 0 && mode != PadMode::kConstant) {
    refuse("only the constant mode can grow an empty axis");
  }
  PadAxis axis{length, static_cast<int64_t>(outputs), before, mode};
  if (length == 0) axis.mode = PadMode::kConstant;
  if (length == 1 && mode != PadMode::kConstant) axis.mode = PadMode::kReplicate;
  // Far from the data, an equivalent width that is nearer keeps the arithmetic small.
  if (before < -length || before > axis.outputs) {
    axis.before = axis.period() != 0 ? floor_mod(before, axis.period())
                                     : std::clamp(before, -length, axis.outputs);
  }
  return axis;
}

}  // namespace

PadPlan plan_pad(const Dims& x_shape, const PadOptions& options) {
  const Checks check("pad");
  check.shape("x", x_shape);
  if (options.mode > PadMode::kCircular) check.fail("mode is not valid");
  if (options.mode != PadMode::kConstant && !is_zero(options.value)) {
    refuse_value(options.value, "value must be 0 unless the mode is constant");
  }
  Range paddable{0, x_shape.size()};
  if (options.data_format) {
    paddable.begin = check.first_spatial_axis(x_shape, *options.data_format);
    paddable.end = paddable.begin + spatial_rank(*options.data_format);
  }
  const int64_t widths = std::ssize(options.pad);
  if (widths % 2 != 0 || widths > 2 * paddable.size()) {
    check.fail("pad must hold a pair of widths for each of at most ", paddable.size(),
               " axes, got ", Listed{options.pad});
  }

  PadPlan plan{.y_shape = x_shape};
  for (int axis = 0; axis < x_shape.size(); ++axis) {
    const int64_t pair = 2 * (paddable.end - 1 - axis);
    plan.axes[axis] = pair >= 0 && pair < widths
                          ? plan_axis(check, x_shape[axis], options.pad[pair],
                                      options.pad[pair + 1], options.mode)
                          : PadAxis{x_shape[axis], x_shape[axis]};
    plan.y_shape[axis] = plan.axes[axis].outputs;
  }
  check.result_shape(plan.y_shape);
  return plan;
}

uint64_t pad_constant(const Scalar& value, DType dtype) {
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && is_floating(dtype)) {
    return with_format(dtype, [&]<class F>(F) -> uint64_t { return from_double<F>(*real); });
  }
  const bool is_whole =
      real == nullptr || is_zero(value) ||
      (std::abs(*real) >= 1 && std::abs(*real) <= 0x1p64 && *real == std::trunc(*real));
  const Int128 whole =
      is_whole ? std::visit([](auto number) { return static_cast<Int128>(number); }, value) : 0;
  if (is_floating(dtype)) {
    const auto magnitude = static_cast<uint64_t>(whole < 0 ? -whole : whole);
    return with_format(
        dtype, [&]<class F>(F) -> uint64_t { return round_to<F>(whole < 0, magnitude, 0, false); });
  }
  const bool is_signed = dtype >= DType::kInt8 && dtype <= DType::kInt64;
  const Int128 values = dtype == DType::kBool ? 2 : Int128{1} << (8 * size_of(dtype));
  const Int128 least = is_signed ? -values / 2 : 0;
  if (!is_whole || whole < least || whole >= least + values) {
    refuse_value(value, "value must be a number that ", dtype, " holds exactly");
  }
  return static_cast<uint64_t>(whole);
}

}  // namespace halfulp
