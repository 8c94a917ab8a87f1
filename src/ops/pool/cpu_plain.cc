#include "ops/pool/cpu_plain.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/layout.h"
#include "core/loop.h"
#include "cpu/parallel.h"
#include "ops/pool/element.h"

namespace halfulp::cpu {
namespace {

struct Place {
  int64_t image;
  int64_t channel;
  Index3 at;
};

// Visits each element of a result, in its order in memory, on all threads.
template <class Visit>
void for_each_place(const View& result, int64_t terms, const Visit& visit) {
  Loop<6> loop(result.shape, {result.strides, Dims{1, 0, 0, 0, 0}, Dims{0, 1, 0, 0, 0},
                              Dims{0, 0, 1, 0, 0}, Dims{0, 0, 0, 1, 0}, Dims{0, 0, 0, 0, 1}});
  loop.sort_by(0);
  loop.merge();
  const int64_t cost = kScalarCost * std::min<int64_t>(terms, INT32_MAX);
  parallel_for(loop.size(), cost, [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end, [&](const auto& i) { visit(Place{i[1], i[2], {i[3], i[4], i[5]}}); });
  });
}

template <class T, class AnyView>
Plane<T> plane_of(const AnyView& view, const Place& place) {
  const Dims& stride = view.strides;
  return {static_cast<T*>(view.data) + place.image * stride[0] + place.channel * stride[1],
          {stride[2], stride[3], stride[4]}};
}

template <class T>
void put(const View& view, const Place& place, T value) {
  plane_of<T>(view, place)[place.at] = value;
}

void put_winner(const View& winners, const Place& place, int64_t code) {
  if (winners.dtype == DType::kInt64) return put(winners, place, code);
  put(winners, place, static_cast<uint16_t>(code));
}

int64_t readers_per_element(const PoolPlan& plan, const ConstView& dy, const View& dx) {
  const Int128 taps = Int128{element_count(dy.shape)} * plan.winner_count();
  return static_cast<int64_t>(std::min<Int128>(taps / element_count(dx.shape), INT32_MAX)) + 1;
}

}  // namespace

void plain_avg_pool(const PoolPlan& plan, const ConstView& x, const View& y) {
  with_format(x.dtype, [&]<class F>(F) {
    for_each_place(y, plan.winner_count(), [&](const Place& place) {
      put(y, place, average_at<F>(plan, plane_of<const BitsOf<F>>(x, place), place.at));
    });
  });
}

void plain_avg_pool_backward(const PoolPlan& plan, const ConstView& dy, const View& dx) {
  with_format(dy.dtype, [&]<class F>(F) {
    for_each_place(dx, readers_per_element(plan, dy, dx), [&](const Place& place) {
      put(dx, place, average_gradient_at<F>(plan, plane_of<const BitsOf<F>>(dy, place), place.at));
    });
  });
}

void plain_max_pool(const PoolPlan& plan, const ConstView& x, const std::optional<View>& y,
                    const MaxPoolPositions& positions) {
  with_format(x.dtype, [&]<class F>(F) {
    for_each_place(y ? *y : *positions.winners, plan.winner_count(), [&](const Place& place) {
      const Maximum<F> best = maximum_at<F>(plan, plane_of<const BitsOf<F>>(x, place), place.at);
      if (y) put(*y, place, best.value);
      if (positions.indices) put(*positions.indices, place, dot(best.position, plan.index_radix()));
      if (positions.winners) {
        put_winner(*positions.winners, place, winner_code(plan, place.at, best.position));
      }
    });
  });
}

void plain_max_pool_backward(const PoolPlan& plan, const ConstView& dy, const ConstView& winners,
                             const View& dx) {
  const auto run = [&]<class F, class Winner>(F, Winner) {
    for_each_place(dx, readers_per_element(plan, dy, dx), [&](const Place& place) {
      put(dx, place,
          maximum_gradient_at<F>(plan, plane_of<const BitsOf<F>>(dy, place),
                                 plane_of<const Winner>(winners, place), place.at));
    });
  };
  with_format(dy.dtype, [&](auto format) {
    winners.dtype == DType::kInt64 ? run(format, int64_t{}) : run(format, uint16_t{});
  });
}

void indices_to_winners(const PoolPlan& plan, const ConstView& indices, const View& winners) {
  const Index3 index_radix = plan.index_radix();
  const Index3 winner_radix = plan.winner_radix();
  for_each_place(winners, 1, [&](const Place& place) {
    const int64_t index = plane_of<const int64_t>(indices, place)[place.at];
    const Box window = window_of(plan, place.at);
    int64_t rest = index;
    int64_t code = 0;
    for (int a = 0; a < 3; ++a) {
      const int64_t position = std::max<int64_t>(rest, 0) / index_radix[a];
      rest -= position * index_radix[a];
      const int64_t tap = (position - window[a].first) / window[a].step;
      if (index < 0 || tap < 0 || tap >= window[a].count || window[a][tap] != position) {
        Checks(plan.name).fail("each of indices must lie in its own window, got ", index);
      }
      code += tap * winner_radix[a];
    }
    put_winner(winners, place, code);
  });
}

}  // namespace halfulp::cpu
