#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "arrays.h"
#include "core/checks.h"
#include "draw.h"

namespace halfulp::test {

using Arrays = std::vector<Array>;

// All the functions of one family of ops, forward and backward, with valid arguments.
struct Call {
  std::string options;  // For messages.
  Arrays inputs;
  Arrays results;
  // Takes those arrays, or the same in another layout. Only the library allocates in it.
  std::function<void(const Arrays& inputs, const Arrays& results)> run;
  // Whether the floating-point flags must end as they began. A product clears and reads one.
  bool keeps_flags = false;
};

// The dtype of x, and the most elements that it has.
struct Scale {
  DType dtype;
  int64_t elements;
};

struct Family {
  const char* name;
  // Nothing, if the choices are not valid together or would take the plain code too long.
  std::optional<Call> (*try_call)(Draw&, Scale);
  bool takes_integers = false;
  bool is_product = false;
  bool has_float32_kernels = is_product;

  // How many dtypes have SIMD kernels: the half formats, and perhaps float32.
  [[nodiscard]] int simd_dtypes() const { return has_float32_kernels ? 3 : 2; }
  Call call(Draw& draw, Scale scale) const;
};

extern const std::vector<Family> kFamilies;

// A shape that broadcasts to this one, which it mostly is.
Dims operand_shape(Draw& draw, const Dims& shape);

std::string text(const auto&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace halfulp::test
