// Checks each pointwise function and its gradient at all 2^32 float32 inputs.
//
//   halfulp_every_float [stride [name ...]]
//
// takes every stride-th block of 65,536 neighbours. It uses the public API alone, and its formulas
// are its own. Within a block the floats are evenly spaced, so a polynomial through a few of the C
// library's long doubles gives all the values. MPFR judges each result that this leaves in doubt,
// or that disagrees.

#include <mpfr.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "halfulp/pointwise.h"

#ifdef __x86_64__
#define HALFULP_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define HALFULP_WIDEST_VECTORS
#endif

namespace {

using halfulp::ConstView;
using halfulp::View;
using std::abs, std::cos, std::erf, std::erfc, std::exp, std::expm1, std::log, std::log1p, std::pow,
    std::sin, std::sqrt, std::tanh;

constexpr int kBlock = 1 << 16;
constexpr uint32_t kNaN = 0x7FC00000;

// A number of MPFR's, with so many bits that no float32 result is in doubt.
class Precise {
 public:
  Precise(double x) {
    mpfr_init2(value_, 400);
    mpfr_set_d(value_, x, MPFR_RNDN);
  }
  Precise(const Precise& other) : Precise(0) { mpfr_set(value_, other.value_, MPFR_RNDN); }
  Precise& operator=(const Precise&) = delete;
  ~Precise() { mpfr_clear(value_); }

  explicit operator float() const { return mpfr_get_flt(value_, MPFR_RNDN); }
  Precise operator-() const { return apply(mpfr_neg); }
#define HALFULP_BINARY(name, function) \
  friend Precise name(const Precise& a, const Precise& b) { return a.apply(function, b.value_); }
  HALFULP_BINARY(operator+, mpfr_add)
  HALFULP_BINARY(operator-, mpfr_sub)
  HALFULP_BINARY(operator*, mpfr_mul)
  HALFULP_BINARY(operator/, mpfr_div)
  HALFULP_BINARY(pow, mpfr_pow)
#define HALFULP_UNARY(name) \
  friend Precise name(const Precise& x) { return x.apply(mpfr_##name); }
  HALFULP_UNARY(cos)
  HALFULP_UNARY(erf)
  HALFULP_UNARY(erfc)
  HALFULP_UNARY(exp)
  HALFULP_UNARY(expm1)
  HALFULP_UNARY(log)
  HALFULP_UNARY(log1p)
  HALFULP_UNARY(sin)
  HALFULP_UNARY(sqrt)
  HALFULP_UNARY(tanh)
  friend Precise pi_like(const Precise& /*x*/) { return Precise(-1).apply(mpfr_acos); }

 private:
  template <class Function, class... Others>
  Precise apply(Function function, Others... others) const {
    Precise result = 0;
    function(result.value_, value_, others..., MPFR_RNDN);
    return result;
  }

  mpfr_t value_;
};

long double pi_like(long double /*x*/) { return std::numbers::pi_v<long double>; }

// A function of x, in both kinds of number.
struct Formula {
  // `formula` gets x, then x held within `limit` unless it is infinite, and then x as a float.
  template <class Generic>
  Formula(Generic formula) : rough(formula), precise(formula) {}

  long double (*rough)(const long double&, const long double&, float);
  Precise (*precise)(const Precise&, const Precise&, float);
};

#define HALFULP_OF_X(expression)                                           \
  []<class T>([[maybe_unused]] const T& x, [[maybe_unused]] const T& held, \
              [[maybe_unused]] float near) -> T { return expression; }

template <class T>
T logistic(const T& x) {
  return 1 / (1 + exp(-x));
}

template <class T>
T bell(const T& x) {
  return logistic(x) * logistic(-x);
}

template <class T>
T normal_cumulative(const T& x) {
  return erfc(-x / sqrt(T(2))) / 2;
}

template <class T>
T gelu_cubic(const T& x, int weight) {
  return sqrt(8 / pi_like(x)) * (x + x * x * x * (44715 * weight) / 1000000);
}

struct Function {
  const char* name;
  void (*forward)(const ConstView& x, const View& y);
  void (*backward)(const ConstView& dy, const ConstView& x, const View& dx);
  Formula value;
  Formula derivative;
  float limit = 1000;      // Beyond this, the function's exponentials change no float32.
  int quarter_turns = -1;  // If it is sin(x + quarter_turns pi / 2).
  bool is_gated = false;   // Near zero it is x / 2 plus a positive multiple of x^2.
};

#define HALFULP_CALLS(name, ...)                                                             \
  [](const ConstView& x, const View& y) { halfulp::name(x, __VA_ARGS__ __VA_OPT__(, ) y); }, \
      [](const ConstView& dy, const ConstView& x, const View& dx) {                          \
        halfulp::name##_backward(dy, x, __VA_ARGS__ __VA_OPT__(, ) dx);                      \
      }
#define HALFULP_POWER(c)                                                       \
  "pow_" #c, [](const ConstView& x, const View& y) { halfulp::pow(x, c, y); }, \
      [](const ConstView& dy, const ConstView& x, const View& dx) {            \
        halfulp::pow_backward_x(dy, x, c, dx);                                 \
      },                                                                       \
      HALFULP_OF_X(pow(x, T(c))), HALFULP_OF_X(pow(x, T(c) - 1) * (c))

const std::vector<Function> kFunctions{
    {"exp", HALFULP_CALLS(exp), HALFULP_OF_X(exp(held)), HALFULP_OF_X(exp(held))},
    {"expm1", HALFULP_CALLS(expm1), HALFULP_OF_X(expm1(held)), HALFULP_OF_X(exp(held))},
    {"log", HALFULP_CALLS(log), HALFULP_OF_X(log(x)), HALFULP_OF_X(1 / x)},
    {"log1p", HALFULP_CALLS(log1p), HALFULP_OF_X(log1p(x)), HALFULP_OF_X(1 / (1 + x))},
    {"sqrt", HALFULP_CALLS(sqrt), HALFULP_OF_X(sqrt(x)), HALFULP_OF_X(0.5 / sqrt(x))},
    {"rsqrt", HALFULP_CALLS(rsqrt), HALFULP_OF_X(1 / sqrt(x)),
     HALFULP_OF_X(-0.5 / pow(sqrt(x), T(3)))},
    {"sin", HALFULP_CALLS(sin), HALFULP_OF_X(sin(x)), HALFULP_OF_X(cos(x)), 0, 0},
    {"cos", HALFULP_CALLS(cos), HALFULP_OF_X(cos(x)), HALFULP_OF_X(-sin(x)), 0, 1},
    {"tanh", HALFULP_CALLS(tanh), HALFULP_OF_X(tanh(held)), HALFULP_OF_X(4 * bell(2 * held))},
    {"sigmoid", HALFULP_CALLS(sigmoid), HALFULP_OF_X(logistic(held)), HALFULP_OF_X(bell(held))},
    {"erf", HALFULP_CALLS(erf), HALFULP_OF_X(erf(held)),
     HALFULP_OF_X(2 * exp(-held * held) / sqrt(pi_like(x))), 30},
    {"gelu", HALFULP_CALLS(gelu, halfulp::GeluForm::kErf), HALFULP_OF_X(x* normal_cumulative(held)),
     HALFULP_OF_X(normal_cumulative(held) + held * exp(-held * held / 2) / sqrt(2 * pi_like(x))),
     30, -1, true},
    {"gelu_tanh", HALFULP_CALLS(gelu, halfulp::GeluForm::kTanh),
     HALFULP_OF_X(x* logistic(gelu_cubic(held, 1))),
     HALFULP_OF_X(logistic(gelu_cubic(held, 1)) + gelu_cubic(held, 3) * bell(gelu_cubic(held, 1))),
     30, -1, true},
    {"silu", HALFULP_CALLS(silu), HALFULP_OF_X(x* logistic(held)),
     HALFULP_OF_X(logistic(held) + held * bell(held)), 1000, -1, true},
    {"mish", HALFULP_CALLS(mish), HALFULP_OF_X(x* tanh(log1p(exp(held)))),
     HALFULP_OF_X(tanh(log1p(exp(held))) + held * 4 * bell(2 * log1p(exp(held))) * logistic(held))},
    {"softplus", HALFULP_CALLS(softplus, {}), HALFULP_OF_X(near > 20 ? x : log1p(exp(held))),
     HALFULP_OF_X(near > 20 ? T(1) : logistic(held))},
    {"elu", HALFULP_CALLS(elu, {}), HALFULP_OF_X(near > 0 ? x : expm1(held)),
     HALFULP_OF_X(near > 0 ? T(1) : exp(held))},
    {HALFULP_POWER(2)},
    {HALFULP_POWER(3)},
    {HALFULP_POWER(1.7)},
};

// Each of the next two says whether any result differs from the rounding of either end of
// [value - margin, value + margin]. They test a stretch at a time.
constexpr int kStretch = 256;
using Polynomial = std::array<double, 6>;

inline uint32_t disagreement(double value, double margin, float result) {
  const auto bits = std::bit_cast<uint32_t>(result);
  return (std::bit_cast<uint32_t>(static_cast<float>(value - margin)) ^ bits) |
         (std::bit_cast<uint32_t>(static_cast<float>(value + margin)) ^ bits);
}

HALFULP_WIDEST_VECTORS bool leaves_polynomial(const Polynomial& p, double margin,
                                              const float* results, int begin, int end) {
  uint32_t any = 0;
  for (int i = begin; i < end; ++i) {
    const double t = i;
    const double value = p[0] + t * (p[1] + t * (p[2] + t * (p[3] + t * (p[4] + t * p[5]))));
    any |= disagreement(value, margin, results[i]);
  }
  return any != 0;
}

// The cosine and the sine of each multiple of a binade's spacing.
struct Rotations {
  static constexpr int kCount = 2048;
  double spacing = 0;
  std::array<double, kCount> cosines;
  std::array<double, kCount> sines;
};

HALFULP_WIDEST_VECTORS bool leaves_wave(const Rotations& by, double value, double slope,
                                        double margin, const float* results, int begin, int end) {
  uint32_t any = 0;
  for (int i = begin; i < end; ++i) {
    any |= disagreement(value * by.cosines[i] + slope * by.sines[i], margin, results[i]);
  }
  return any != 0;
}

// One thread's check of a function's values, or of its gradient.
class Checker {
 public:
  Checker(const Function& function, bool is_gradient)
      : function_(function),
        is_gradient_(is_gradient),
        formula_(is_gradient ? function.derivative : function.value) {}

  int64_t wrong = 0;
  int64_t judged = 0;

  void check_block(uint32_t block) {
    for (int i = 0; i < kBlock; ++i) x_[i] = std::bit_cast<float>(block * kBlock + i);
    const auto view = [](float* data, int64_t stride) {
      return View{data, halfulp::DType::kFloat32, {kBlock}, {stride}};
    };
    if (is_gradient_) {
      // Half of the blocks get a dy near 1, and the others one of any size. But dy / 4 is normal,
      // or it could be a tie that sends whole blocks near zero to MPFR.
      const uint32_t random = (block * 0x9E3779B97F4A7C15) >> 32;
      const uint32_t exponent = random % 2 == 0 ? 127 : 3 + (random >> 23 & 0xFF) % 252;
      dy_ = std::bit_cast<float>((random & 0x807FFFFF) | exponent << 23);
      function_.backward(view(&dy_, 0), view(x_.data(), 1), view(results_.data(), 1));
    } else {
      function_.forward(view(x_.data(), 1), view(results_.data(), 1));
    }
    if (!std::isfinite(x_[0])) {
      judge(0);
      expect(1, kBlock, kNaN);
    } else if (function_.quarter_turns >= 0 && abs(x_[0]) >= 4) {
      check_waves();
    } else {
      check_range(0, kBlock);
    }
  }

 private:
  template <class T>
  [[nodiscard]] T held(T x) const {
    return std::isfinite(x) && abs(x) > function_.limit ? std::copysign(function_.limit, x) : x;
  }

  void judge(int i) {
    const float x = x_[i];
    float truth = 0;
    if (function_.is_gated && !is_gradient_ && x != 0 && abs(x) < 0x1p-100) {
      truth = static_cast<float>(x / 2.0 + abs(x) * 0x1p-40);  // 2^24 of these are nearly ties.
    } else {
      ++judged;
      truth = static_cast<float>(formula_.precise(x, held(x), x) * dy_);
    }
    const uint32_t bits = std::isnan(truth) ? kNaN : std::bit_cast<uint32_t>(truth);
    if (std::bit_cast<uint32_t>(results_[i]) == bits || ++wrong > 5) return;
    std::printf("%s: x = %a and dy = %a give %a, not %a\n", function_.name, x, dy_, results_[i],
                truth);
  }

  void expect(int begin, int end, uint32_t bits) {
    uint32_t any = 0;
    for (int i = begin; i < end; ++i) any |= std::bit_cast<uint32_t>(results_[i]) ^ bits;
    for (int i = begin; i < end && any != 0; ++i) judge(i);
  }

  // Judges the elements of [begin, end) for which leaves(i - origin, i - origin + 1) holds.
  template <class Leaves>
  void judge_where(int begin, int end, int origin, const Leaves& leaves) {
    for (int first = begin; first < end; first += kStretch) {
      const int last = std::min(first + kStretch, end);
      if (!leaves(first - origin, last - origin)) continue;
      for (int i = first; i < last; ++i) {
        if (leaves(i - origin, i - origin + 1)) judge(i);
      }
    }
  }

  // Interpolates at Chebyshev's extreme points. If the polynomial misses the function by 2^-46
  // where its error peaks, each half of the range gets its own. The margin is 16 times that.
  void check_range(int begin, int end) {
    if (end - begin <= 8) {
      for (int i = begin; i < end; ++i) judge(i);
      return;
    }
    constexpr std::array kNodes{-1.0, -0.8125, -0.3125,  0.3125, 0.8125,
                                1.0,  0.0,     -0.59375, 0.59375};
    const int middle = (begin + end) / 2;
    std::array<long double, kNodes.size()> places;
    std::array<long double, kNodes.size()> values;
    for (size_t k = 0; k < kNodes.size(); ++k) {
      places[k] = (kNodes[k] * (end - begin - 1) - 1) / 2;
      const long double x = x_[middle] + places[k] * (x_[1] - x_[0]);
      values[k] = formula_.rough(x, held(x), static_cast<float>(x)) * dy_;
    }
    const auto all = [&](const auto& test) { return std::ranges::all_of(values, test); };
    if (all([](long double it) { return std::isnan(it); })) return expect(begin, end, kNaN);
    const long double first = values[0];
    const bool has_one_sign = all([&](long double it) { return it / first > 0; });
    if (has_one_sign && (all([](long double it) { return abs(it) < 0x1p-152; }) ||
                         all([](long double it) { return abs(it) > 0x1p130; }))) {
      return expect(begin, end, std::bit_cast<uint32_t>(static_cast<float>(first)));
    }

    const Polynomial p = interpolate(places.data(), values.data());
    bool fits = all([&](long double it) { return it / first > 0.5 && it / first < 2; });
    for (size_t k = p.size(); k < kNodes.size(); ++k) {
      long double value = 0;
      for (size_t power = p.size(); power-- > 0;) value = value * places[k] + p[power];
      fits = fits && abs(value - values[k]) < 0x1p-46 * abs(first);
    }
    if (!fits) {
      check_range(begin, middle);
      return check_range(middle, end);
    }
    const auto margin = static_cast<double>(0x1p-42 * abs(first));
    judge_where(begin, end, middle, [&](int from, int to) {
      return leaves_polynomial(p, margin, results_.data() + middle, from, to);
    });
  }

  // By Newton's divided differences.
  static Polynomial interpolate(const long double* places, const long double* values) {
    constexpr int kCount = std::tuple_size_v<Polynomial>;
    std::array<long double, kCount> c;
    std::copy_n(values, kCount, c.begin());
    for (int order = 1; order < kCount; ++order) {
      for (int k = kCount - 1; k >= order; --k)
        c[k] = (c[k] - c[k - 1]) / (places[k] - places[k - order]);
    }
    for (int node = kCount - 2; node >= 0; --node) {
      for (int k = node; k < kCount - 1; ++k) c[k] -= places[node] * c[k + 1];
    }
    Polynomial p;
    std::ranges::copy(c, p.begin());
    return p;
  }

  // A sine of large angles is far from any polynomial, but f(x + d) = f(x) cos d + f'(x) sin d.
  void check_waves() {
    if (const double spacing = x_[1] - x_[0]; spacing != rotations_.spacing) {
      rotations_.spacing = spacing;
      for (int i = 0; i < Rotations::kCount; ++i) {
        rotations_.cosines[i] = cos(i * spacing);
        rotations_.sines[i] = sin(i * spacing);
      }
    }
    const int turns = function_.quarter_turns + is_gradient_;
    for (int first = 0; first < kBlock; first += Rotations::kCount) {
      const double x = x_[first];
      const std::array wave{sin(x) * dy_, cos(x) * dy_, -sin(x) * dy_, -cos(x) * dy_};
      judge_where(first, first + Rotations::kCount, first, [&](int from, int to) {
        return leaves_wave(rotations_, wave[turns], wave[turns + 1], 0x1p-48 * abs(double{dy_}),
                           results_.data() + first, from, to);
      });
    }
  }

  const Function& function_;
  bool is_gradient_;
  const Formula& formula_;
  float dy_ = 1;
  std::vector<float> x_ = std::vector<float>(kBlock);
  std::vector<float> results_ = std::vector<float>(kBlock);
  Rotations rotations_;
};

// Returns the number of wrong results.
int64_t check(const Function& function, bool is_gradient, int64_t stride) {
  const std::clock_t start = std::clock();
  int64_t wrong = 0;
  int64_t judged = 0;
#pragma omp parallel reduction(+ : wrong, judged)
  {
    Checker checker(function, is_gradient);
#pragma omp for schedule(dynamic, 64)
    for (int64_t block = 0; block < 1 << 16; block += stride) checker.check_block(block);
    wrong += checker.wrong;
    judged += checker.judged;
  }
  std::printf("%-10s %-8s %ld wrong, %8ld judged by MPFR, %5.1f processor seconds\n", function.name,
              is_gradient ? "gradient" : "value", wrong, judged,
              static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  std::fflush(stdout);
  return wrong;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t stride = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  const std::vector<std::string> names(argv + std::min(argc, 2), argv + argc);
  const auto is_known = [](const std::string& name) {
    return std::ranges::count(kFunctions, name, &Function::name) > 0;
  };
  if (stride < 1 || !std::ranges::all_of(names, is_known)) {
    std::fprintf(stderr,
                 "usage: %s [stride [name ...]], with a stride of 1 or more and names among:\n",
                 argv[0]);
    for (const Function& function : kFunctions) std::fprintf(stderr, "  %s\n", function.name);
    return 2;
  }
  int64_t wrong = 0;
  for (const Function& function : kFunctions) {
    if (!names.empty() && std::ranges::count(names, function.name) == 0) continue;
    wrong += check(function, false, stride) + check(function, true, stride);
  }
  return wrong == 0 ? 0 : 1;
}
