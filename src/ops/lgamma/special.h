#pragma once

namespace halfulp {

// log |Gamma(x)|, from the C library.
double log_gamma(double x);

// Within 2^-48 of the larger of 1 and the result, plus for negative x 2^-48 log(1 - x).
double digamma(double x);

}  // namespace halfulp
