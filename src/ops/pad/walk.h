#pragma once

#include <array>

#include "core/loop.h"
#include "ops/pad/plan.h"

namespace halfulp {

// A padding's axes in its result's order in memory, with unpadded neighbours merged. Operand 0 is
// the result and operand 1 the source. There is at least one axis.
struct PadWalk {
  Loop<2> loop;
  std::array<PadAxis, kMaxLoopRank> axes{};

  PadWalk(const PadPlan& plan, const View& result, const ConstView& source) {
    // The third operand carries each axis's number through the sort.
    Loop<3> all;
    for (int a = 0; a < result.shape.size(); ++a) {
      if (result.shape[a] == 1 && !plan.axes[a].is_padded()) continue;
      all.push_back({result.shape[a], {result.strides[a], source.strides[a], a}});
    }
    all.sort_by(0);
    for (int i = 0; i < all.rank(); ++i) {
      append({all[i].length, {all[i].stride[0], all[i].stride[1]}}, plan.axes[all[i].stride[2]]);
    }
    if (loop.rank() == 0) append({1, {1, 1}}, {});
  }

 private:
  void append(Loop<2>::Axis axis, PadAxis padding) {
    const int last = loop.rank() - 1;
    if (last >= 0 && !padding.is_padded() && !axes[last].is_padded() &&
        Loop<2>::continues(loop[last], axis)) {
      axis.length *= loop.pop_back().length;
      padding = {axis.length, axis.length};
    }
    axes[loop.rank()] = padding;
    loop.push_back(axis);
  }
};

}  // namespace halfulp
