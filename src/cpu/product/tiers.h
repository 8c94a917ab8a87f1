#pragma once

#include "cpu/product/method.h"

namespace halfulp::cpu {

// Whether alpha and beta keep every value in the tiers far from a double's overflow and underflow.
bool suits_tiers(const Contraction& product);

// Sums every block with the method, on all threads, and stores the exactly rounded results.
void run_tiers(const Contraction& product, const ProductKernels& kernels, const Method& method);

}  // namespace halfulp::cpu
