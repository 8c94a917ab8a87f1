#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "arrays.h"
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

  Call call(Draw& draw, Scale scale) const;
};

extern const std::array<Family, 9> kFamilies;

}  // namespace halfulp::test
