#pragma once

#include <cstdint>

#include "core/checks.h"
#include "core/layout.h"

// The key of a dropout mask reaches a kernel as an array, so that a compiled graph can draw a new
// one each time that it runs.
namespace halfulp::bindings {

inline void check_key(const char* op, const ConstView& key) {
  const Checks check(op);
  if (key.dtype != DType::kInt64) check.fail<TypeError>("key must be int64, got ", key.dtype);
  if (element_count(key.shape) != 1) check.fail("key must have one element, got shape ", key.shape);
  if (key.device.type != DeviceType::kCpu) check.fail("key must be on the CPU, got ", key.device);
}

// A checked key has its data only inside Call::fill.
inline uint64_t read_key(const ConstView& key) { return *static_cast<const uint64_t*>(key.data); }

}  // namespace halfulp::bindings
