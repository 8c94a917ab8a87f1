#pragma once

#include "halfulp/error.h"

namespace halfulp {

/// An array of indices holds one that is out of range. The call has written nothing.
class HALFULP_API IndexError : public ValueError {
 public:
  using ValueError::ValueError;
};

}  // namespace halfulp
