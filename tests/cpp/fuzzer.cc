// libFuzzer's bytes choose a call, whose results on every target must be those of the plain code.

#include <cstdio>
#include <cstdlib>

#include "agreement.h"
#include "core/dtype.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace halfulp;
  using namespace halfulp::test;
  Draw draw(std::span(data, size));
  const Family& family = kFamilies[draw.below(kFamilies.size())];
  const int64_t dtypes = !draw.one_in(8)         ? family.simd_dtypes()
                         : family.takes_integers ? kDTypeCount
                                                 : 4;
  const auto dtype = static_cast<DType>(draw.below(dtypes));
  // Threads start at about 2^16 elements, and a pooling's second tile at 2^17. Under sanitizers
  // such a call takes seconds, so they are rare.
  const bool is_large = static_cast<int>(dtype) < family.simd_dtypes() && draw.one_in(37);
  const Scale scale{dtype, int64_t{1} << (is_large ? 15 + draw.below(4) : 6 + draw.below(9))};
  draw.choose_layout();
  const std::optional<Call> call = family.try_call(draw, scale);
  if (!call) return 0;
  // For an input that a sanitizer stops at.
  static const bool describes_each = std::getenv("HALFULP_FUZZ_VERBOSE") != nullptr;
  if (describes_each) std::fprintf(stderr, "%s %s\n", family.name, describe(*call).c_str());
  const std::string fault = difference_on_any_target(*call, plain_results(*call), draw);
  if (fault.empty()) return 0;
  std::fprintf(stderr, "%s\n%s %s\n", fault.c_str(), family.name, describe(*call).c_str());
  std::abort();
}
