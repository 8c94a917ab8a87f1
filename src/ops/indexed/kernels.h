#pragma once

#include "ops/indexed/plan.h"
#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

// Sets `table` to `start`, or to zeros if that is null, and adds the items to it.
void add_items(const Indexing& indexing, const ConstView* start, const ConstView& index,
               const ConstView& items, const View& table);

// Copies the items from the table. An element that no index reaches becomes zero.
void pick_items(const Indexing& indexing, const ConstView& table, const ConstView& index,
                const View& items);

}  // namespace cpu

inline constexpr auto kAddItems = on_cpu(is_floating, cpu::add_items);
inline constexpr auto kPickItems = on_cpu(is_floating, cpu::pick_items);

}  // namespace halfulp
