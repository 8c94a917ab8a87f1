#pragma once

#include <cstdint>
#include <optional>

#include "core/loop.h"
#include "halfulp/pool.h"
#include "ops/pool/element.h"

// For the kernels that make one result at a time.
namespace halfulp::cpu {

struct Place {
  int64_t image;
  int64_t channel;
  Index3 at;
};

// The elements of a result, in its order in memory.
class Places {
 public:
  explicit Places(const View& result)
      : loop_(result.shape, {result.strides, Dims{1, 0, 0, 0, 0}, Dims{0, 1, 0, 0, 0},
                             Dims{0, 0, 1, 0, 0}, Dims{0, 0, 0, 1, 0}, Dims{0, 0, 0, 0, 1}}) {
    loop_.sort_by(0);
    loop_.merge();
  }

  [[nodiscard]] int64_t size() const { return loop_.size(); }

  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    loop_.for_each(begin, end, [&](const auto& i) {
      visit(Place{i[1], i[2], {i[3], i[4], i[5]}});
    });
  }

 private:
  Loop<6> loop_;
};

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

inline void put_winner(const View& winners, const Place& place, int64_t code) {
  if (winners.dtype == DType::kInt64) return put(winners, place, code);
  put(winners, place, static_cast<uint16_t>(code));
}

template <class F>
void put_maximum(const PoolPlan& plan, const Maximum<F>& best, const Place& place,
                 const std::optional<View>& y, const MaxPoolPositions& positions) {
  if (y) put(*y, place, best.value());
  if (positions.indices) put(*positions.indices, place, dot(best.position(), plan.index_radix()));
  if (positions.winners) {
    put_winner(*positions.winners, place, winner_code(plan, place.at, best.position()));
  }
}

}  // namespace halfulp::cpu
