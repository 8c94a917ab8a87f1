#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "call.h"

// An op's declaration as the bridges hold it. `Op` in _declaration.py explains the fields, and
// _backends/wiring.py lists them for the bridges.
namespace halfulp::bindings {

// A set of an op's arrays or results, with a bit for each.
using Mask = uint32_t;
constexpr bool has(Mask mask, size_t position) { return (mask >> position & 1) != 0; }

// Where an argument of a gradient kernel comes from.
struct Source {
  enum Kind : uint8_t {
    kGradient,
    kSaved,
    kShape,
    kStrides,
    kDType,
    kRepeats,
    kParameter,
    kWanted
  };

  Kind kind;
  size_t position;
};

struct Declaration;

struct Gradient {
  const Declaration* op;
  std::vector<size_t> inputs;  // The array that each of its results is the gradient of.
  std::vector<Source> sources;
  std::vector<size_t> constant_along;  // The parameter that lists such axes, if there is one.
  bool passes_dy_on;

  // An order that was asked of an op's results holds for its first array's gradient too.
  [[nodiscard]] bool follows_order() const { return inputs[0] == 0; }
};

// A declaration lasts until the process ends, and Python refers to it by its address.
struct Declaration {
  std::string name;
  Kernel* kernel;
  void* python_op;
  size_t array_count;
  size_t result_count;
  Mask optional_arrays;
  Mask differentiable_arrays;
  Mask differentiable_results;
  Mask saved;  // The results are numbered after the arrays.
  bool mixes_dtypes;
  bool saves_copies;
  bool works_in_place;
  bool is_cpu_only;
  const Declaration* for_training;
  // This is empty in the op of a gradient kernel, whose own gradients Python composes.
  std::vector<Gradient> gradients{};
};

// Each framework brings its own pybind11, so these take its objects as template arguments.

template <class T, class Handle>
T* pointer_from(const Handle& address) {
  return reinterpret_cast<T*>(address.template cast<uintptr_t>());  // NOLINT(*-no-int-to-ptr)
}

template <class Number, class Handle>
std::vector<Number> numbers_from(const Handle& list) {
  std::vector<Number> numbers;
  for (const auto& number : list) numbers.push_back(number.template cast<Number>());
  return numbers;
}

template <class Dict>
Declaration declaration_from(const Dict& fields) {
  const auto number = [&](const char* key) { return fields[key].template cast<Mask>(); };
  Declaration op{fields["name"].template cast<std::string>(),
                 pointer_from<Kernel>(fields["kernel"]),
                 fields["python_op"].ptr(),  // Python never forgets an op.
                 number("array_count"),
                 number("result_count"),
                 number("optional_arrays"),
                 number("differentiable_arrays"),
                 number("differentiable_results"),
                 number("saved"),
                 number("mixes_dtypes") != 0,
                 number("saves_copies") != 0,
                 number("works_in_place") != 0,
                 number("is_cpu_only") != 0,
                 pointer_from<const Declaration>(fields["for_training"])};
  for (const auto& listed : fields["gradients"]) {
    Gradient gradient{pointer_from<const Declaration>(listed["op"]),
                      numbers_from<size_t>(listed["inputs"]),
                      {},
                      numbers_from<size_t>(listed["constant_along"]),
                      listed["passes_dy_on"].template cast<bool>()};
    for (const auto& source : listed["sources"]) {
      const std::vector<size_t> pair = numbers_from<size_t>(source);
      gradient.sources.push_back({static_cast<Source::Kind>(pair[0]), pair[1]});
    }
    op.gradients.push_back(std::move(gradient));
  }
  return op;
}

}  // namespace halfulp::bindings
