#pragma once

#include "cpu/scratch.h"

namespace halfulp::cpu {

// A thread's buffers, a few MiB at most. They outlive a call only because fresh pages would cost
// more than many products do. No call reads what an earlier one left in them.
struct Workspace {
  // The methods use these.
  Scratch gathered;
  Scratch runs;
  Scratch wide_a;
  Scratch wide_b;
  Scratch wide_row;
  Scratch offsets;
  // The tiers use these.
  Scratch upper;
  Scratch lower;
  Scratch partial;
  Scratch addends;
  Scratch results;
  Scratch listed;
  Scratch undecided;
  Scratch exact;

  static Workspace& of_this_thread() {
    thread_local Workspace workspace;
    return workspace;
  }
};

}  // namespace halfulp::cpu
