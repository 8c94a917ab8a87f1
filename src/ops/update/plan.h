#pragma once

#include <initializer_list>

#include "core/checks.h"

namespace halfulp {

struct NamedView {
  const char* name;
  const ConstView& view;
};

// The shape to which the inputs of an update broadcast. They must be floating.
Dims update_shape(const Checks& check, std::initializer_list<NamedView> inputs);

// The sum of dy over the axes along which dx broadcasts, for an op that adds to its x.
void addend_backward(const char* op, const ConstView& dy, const View& dx);

}  // namespace halfulp
