#include "simd_functions.h"

#include "cpu/simd/functions.h"

HALFULP_BEGIN_SIMD
namespace {

template <class T, int kDegree>
double exp_at(double x) {
  return hn::GetLane(exp_of<kDegree>(hn::Set(hn::ScalableTag<T>(), static_cast<T>(x))));
}

double log_at(double x) { return hn::GetLane(log_of(hn::Set(kF64, x))); }

constexpr VectorFunctions kFunctions{{exp_at<double, 0>, kExpError<double>},
                                     {exp_at<double, 8>, kExpError<double, 8>},
                                     {exp_at<float, 0>, kExpError<float>},
                                     {log_at, kLogError}};

}  // namespace

const VectorFunctions& vector_functions(DType /*dtype*/) { return kFunctions; }

HALFULP_END_SIMD
