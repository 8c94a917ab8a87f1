#include "cpu/target.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/checks.h"
#include "halfulp/runtime.h"

namespace halfulp {
namespace cpu {
namespace {

#define HALFULP_NAME(target, unused) #target,
constexpr std::array kNames{HALFULP_SIMD_TARGETS(HALFULP_NAME, ) "scalar"};
#undef HALFULP_NAME

// Highway's own detection lives in its shared library, which a wheel should not need.
bool is_supported(Target target) {
  if (!is_built(target)) return false;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  // Every processor with these has F16C too.
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (target == Target::sse4) return sse4;
  if (target == Target::avx2) return avx2;
  if (target == Target::avx512) return avx512;
  if (target == Target::avx512_vbmi2) return avx512 && __builtin_cpu_supports("avx512vbmi2");
#endif
  return true;
}

// The best target, if the name is empty.
Target target_named(std::string_view name) {
  std::string choices;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (!is_supported(static_cast<Target>(i))) continue;
    if (name.empty() || strcasecmp(std::string(name).c_str(), kNames[i]) == 0) {
      return static_cast<Target>(i);
    }
    choices.append(choices.empty() ? "" : ", ").append(kNames[i]);
  }
  Checks("halfulp").fail("HALFULP_CPU_TARGET must be one of ", choices, ", got '", name, "'");
}

// Not a local static, whose lock a forked child could inherit while it is held.
constexpr auto kNotChosen = static_cast<Target>(kNames.size());
constinit std::atomic<Target> chosen_target = kNotChosen;

}  // namespace

Target current_target() {
  if (chosen_target == kNotChosen) [[unlikely]] {
    const char* name = std::getenv("HALFULP_CPU_TARGET");
    set_target(name != nullptr ? name : "");
  }
  return chosen_target;
}

Target target_for_rows(int64_t length) {
  Target target = current_target();
#if defined(__x86_64__)
  if (length < 32) target = std::max(target, Target::avx2);
  if (length < 16) target = std::max(target, Target::sse4);
#endif
  while (!is_built(target)) target = static_cast<Target>(static_cast<int>(target) + 1);
  return length < 8 ? Target::scalar : target;
}

void set_target(std::string_view name) { chosen_target = target_named(name); }

}  // namespace cpu

std::vector<std::string> cpu_targets() {
  std::vector<std::string> names;
  for (size_t i = 0; i < cpu::kNames.size(); ++i) {
    if (cpu::is_supported(static_cast<cpu::Target>(i))) names.emplace_back(cpu::kNames[i]);
  }
  return names;
}

std::string cpu_target() { return cpu::kNames[static_cast<size_t>(cpu::current_target())]; }

}  // namespace halfulp
