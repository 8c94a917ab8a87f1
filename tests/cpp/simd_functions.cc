#include "simd_functions.h"

#include "cpu/simd/functions.h"
#include "cpu/simd/quick_exp.h"

HALFULP_BEGIN_SIMD
namespace {

template <class T, int kDegree>
double exp_at(double x) {
  return hn::GetLane(exp_of<kDegree>(hn::Set(hn::ScalableTag<T>(), static_cast<T>(x))));
}

template <int kBits>
double quick_exp_at(double x) {
  return hn::GetLane(quick_exp<kBits>(hn::Set(kF64, x)));
}

double log_at(double x) { return hn::GetLane(log_of(hn::Set(kF64, x))); }

constexpr VectorFunctions kFunctions{
    {exp_at<double, 0>, kExpError<double>},  {exp_at<double, 8>, kExpError<double, 8>},
    {exp_at<float, 0>, kExpError<float>},    {log_at, kLogError},
    {exp_at<float, 5>, kExpError<float, 5>}, {quick_exp_at<38>, kQuickExpError<38>},
    {quick_exp_at<45>, kQuickExpError<45>}};

}  // namespace

const VectorFunctions& vector_functions(DType /*dtype*/) { return kFunctions; }

HALFULP_END_SIMD
