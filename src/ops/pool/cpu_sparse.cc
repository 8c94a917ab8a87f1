#include "ops/pool/cpu_sparse.h"

#include <algorithm>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "ops/pool/cpu_places.h"
#include "ops/pool/gather.h"

namespace halfulp::cpu {
namespace {

// A band's map of slots stays in the L2 cache.
constexpr int64_t kBandElements = 1 << 16;

// Planes are cut across their outermost axis, so that a band is one range of indices.
struct Bands {
  int axis = 0;
  int64_t thickness = 1;
  int64_t count = 1;

  explicit Bands(const PoolPlan& plan) {
    while (axis < 2 && plan.axes[axis].length == 1) ++axis;
    const PoolAxis& cut = plan.axes[axis];
    // Windows that cross a cut are looked at twice.
    const int64_t window = GatherAxis(cut, false).most_hull(1);
    thickness =
        std::min(cut.length, std::max(kBandElements / plan.index_radix()[axis], 2 * window));
    count = ceil_div(cut.length, thickness);
  }
};

// What all threads share.
struct Task {
  const PoolPlan& plan;
  const SparseKernels& kernels;
  const ConstView& dy;
  const ConstView& winners;
  const View& dx;
  Bands bands{plan};
  std::vector<int64_t> index_of_winner = offset_of_each_winner(plan, plan.index_radix());
};

// Sums one band at a time. Only the elements that win get a slot for their sum.
template <class F>
class BandSummer {
 public:
  explicit BandSummer(const Task& task)
      : task_(task),
        slot_of_(task.bands.thickness * task.plan.index_radix()[task.bands.axis] + 1) {}

  void run(const Place& plane, int64_t band) {
    if (band != band_) choose(band);
    const auto dy = plane_of<const uint16_t>(task_.dy, plane);
    const auto winners = plane_of<const uint16_t>(task_.winners, plane);
    const int64_t used = assign_slots(dy.data, winners.data);

    std::fill_n(sums_.begin(), used, SumBounds{});
    task_.kernels.add(terms_, slots_.data(), sums_.data());
    const auto position = [&](int64_t slot) {
      return box_element(whole_plane_, indices_.begin + index_in_slot_[slot]);
    };
    const auto exactly = [&](int64_t slot) -> uint16_t {
      return slot == 0 ? 0 : maximum_gradient_at<F>(task_.plan, dy, winners, position(slot));
    };
    task_.kernels.round(std::span(sums_).first(used), exactly, results_.data());

    const auto dx = plane_of<uint16_t>(task_.dx, plane);
    for (int64_t slot = 1; slot < used; ++slot) {
      const int64_t index = indices_.begin + index_in_slot_[slot];
      (evenly_spaced_ ? dx.data[index * dx.stride[2]] : dx[position(slot)]) = results_[slot];
      slot_of_[index_in_slot_[slot]] = kNoSlot;
    }
  }

 private:
  static constexpr int32_t kNoSlot = 0;

  struct Output {
    int64_t first_tap;  // From the band's first index.
    int64_t in_dy;
    int64_t in_winners;
  };

  void choose(int64_t band) {
    const PoolPlan& plan = task_.plan;
    const int axis = task_.bands.axis;
    const Index3 radix = plan.index_radix();
    const Range slices =
        intersect({band * task_.bands.thickness, (band + 1) * task_.bands.thickness},
                  {0, plan.axes[axis].length});
    band_ = band;
    indices_ = {slices.begin * radix[axis], slices.end * radix[axis]};
    Box outputs;
    evenly_spaced_ = true;
    for (int a = 0; a < 3; ++a) {
      const Range readers =
          a == axis ? GatherAxis(plan.axes[a], true).hull(slices) : Range{0, plan.axes[a].outputs};
      outputs[a] = {readers.begin, readers.size()};
      whole_plane_[a] = {0, plan.axes[a].length};
      evenly_spaced_ &=
          plan.axes[a].length == 1 || task_.dx.strides[2 + a] == radix[a] * task_.dx.strides[4];
    }
    outputs_.clear();
    for_each_in(outputs, [&](const Index3& at) {
      outputs_.push_back({first_tap_index(plan, at) - indices_.begin,
                          dot(at, spatial_strides(task_.dy)),
                          dot(at, spatial_strides(task_.winners))});
    });
    terms_.resize(outputs_.size());
    slots_.resize(outputs_.size());
    const int64_t most_slots = round_up(std::ssize(outputs_) + 2, 32);
    index_in_slot_.resize(most_slots);
    sums_.resize(most_slots);
    results_.resize(most_slots);
  }

  // Returns how many slots are in use. Slot 0 takes the terms that belong to other bands.
  int64_t assign_slots(const uint16_t* dy, const uint16_t* winners) {
    const auto outside = static_cast<uint64_t>(indices_.size());
    const size_t last_winner = task_.index_of_winner.size() - 1;
    const int64_t* index_of_winner = task_.index_of_winner.data();
    int32_t used = 1;
    // Whether a winner is new cannot be predicted, so nothing here branches on it.
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Output output = outputs_[i];
      const int64_t from_first =
          index_of_winner[std::min<size_t>(winners[output.in_winners], last_winner)];
      const uint64_t index = std::min<uint64_t>(output.first_tap + from_first, outside);
      const int32_t is_new =
          static_cast<int32_t>(slot_of_[index] == kNoSlot) & static_cast<int32_t>(index != outside);
      slots_[i] = slot_of_[index] += -is_new & used;
      index_in_slot_[used] = static_cast<int64_t>(index);
      used += is_new;
      terms_[i] = dy[output.in_dy];
    }
    return used;
  }

  const Task& task_;
  RoundUpward mode_;
  int64_t band_ = -1;
  Range indices_;
  Box whole_plane_;
  bool evenly_spaced_ = false;  // Whether an index gives a place in dx without a division.
  std::vector<Output> outputs_;
  std::vector<int32_t> slot_of_;  // By index within the band.
  std::vector<uint16_t> terms_;   // By output, as is the next.
  std::vector<int32_t> slots_;
  std::vector<int64_t> index_in_slot_;  // By slot, as are the next two.
  std::vector<SumBounds> sums_;
  std::vector<uint16_t> results_;
};

template <class F>
void sum_bands(const Task& task) {
  const int64_t channels = task.dx.shape[1];
  const int64_t planes = task.dx.shape[0] * channels;
  const int64_t items = planes * task.bands.count;
  parallel_for(items, kScalarCost * ceil_div(element_count(task.dy.shape), items),
               [&](int64_t begin, int64_t end) {
                 BandSummer<F> summer(task);
                 for (int64_t i = begin; i < end; ++i)
                   summer.run({i % planes / channels, i % channels, {}}, i / planes);
               });
}

bool windows_are_apart(const PoolPlan& plan) {
  return std::ranges::all_of(plan.axes, [](const PoolAxis& axis) {
    return axis.outputs == 1 ||
           (axis.adaptive ? axis.length % axis.outputs == 0 : axis.stride >= axis.extent());
  });
}

// Where no element is in two windows, each dy only has to be put in its place.
template <class F>
void place_each(const PoolPlan& plan, const ConstView& dy, const ConstView& winners,
                const View& dx) {
  // The operands are the three arrays, and then the output's position.
  Loop<6> loop(dy.shape, {dy.strides, winners.strides, Dims{dx.strides[0], dx.strides[1], 0, 0, 0},
                          Dims{0, 0, 1, 0, 0}, Dims{0, 0, 0, 1, 0}, Dims{0, 0, 0, 0, 1}});
  loop.sort_by(0);
  loop.merge();
  const Index3 strides = spatial_strides(dx);
  const std::vector<int64_t> taps = offset_of_each_winner(plan, strides);
  std::array<std::vector<int64_t>, 3> first_taps;
  int64_t last = 0;  // So that not even a wrong winner leaves the plane.
  for (int a = 0; a < 3; ++a) {
    for (int64_t i = 0; i < plan.axes[a].outputs; ++i)
      first_taps[a].push_back(plan.axes[a].window(i).first * strides[a]);
    last += (plan.axes[a].length - 1) * strides[a];
  }
  parallel_for(loop.size(), 2 * kScalarCost, [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end, [&](const Loop<6>::Offsets& at) {
      const size_t winner = static_cast<const uint16_t*>(winners.data)[at[1]];
      const int64_t place = first_taps[0][at[3]] + first_taps[1][at[4]] + first_taps[2][at[5]] +
                            taps[std::min(winner, taps.size() - 1)];
      static_cast<BitsOf<F>*>(dx.data)[at[2] + std::min(place, last)] =
          sum_of_one<F>(static_cast<const BitsOf<F>*>(dy.data)[at[0]]);
    });
  });
}

// Each winner's sum from its definition, for any dtype.
template <class F, class Winner>
void sum_plainly(const PoolPlan& plan, const ConstView& dy, const ConstView& winners,
                 const View& dx) {
  Box outputs;
  Box codes;
  for (int a = 0; a < 3; ++a) {
    outputs[a] = {0, plan.axes[a].outputs};
    codes[a] = {0, plan.axes[a].most_taps()};
  }
  const int64_t planes = dy.shape[0] * dy.shape[1];
  parallel_for(planes, 16 * kScalarCost * (element_count(dy.shape) / planes),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   const Place place{i / dy.shape[1], i % dy.shape[1], {}};
                   const auto terms = plane_of<const BitsOf<F>>(dy, place);
                   const auto won = plane_of<const Winner>(winners, place);
                   for_each_in(outputs, [&](const Index3& output) {
                     const Box window = window_of(plan, output);
                     Index3 at = box_element(
                         codes, std::clamp<int64_t>(won[output], 0, plan.winner_count() - 1));
                     for (int a = 0; a < 3; ++a)
                       at[a] = window[a][std::min(at[a], window[a].count - 1)];
                     plane_of<BitsOf<F>>(dx, place)[at] =
                         maximum_gradient_at<F>(plan, terms, won, at);
                   });
                 }
               });
}

double outputs_per_element(const ConstView& dy, const View& dx) {
  return static_cast<double>(element_count(dy.shape)) /
         static_cast<double>(element_count(dx.shape));
}

}  // namespace

bool is_sparse(const PoolPlan& plan, const ConstView& dy, const View& dx) {
  bool fills_lanes = dx.shape[0] * dx.shape[1] >= 16;
  for (const PoolAxis& axis : plan.axes) fills_lanes |= !axis.adaptive && axis.outputs >= 16;
  // Tiles do well with small windows, however few there are.
  const double fewest = !fills_lanes                                                ? 0.5
                        : plan.winner_count() > (windows_are_apart(plan) ? 16 : 64) ? 0.125
                                                                                    : 0.02;
  return outputs_per_element(dy, dx) < fewest;
}

bool sparse_max_gradient(const PoolPlan& plan, const ConstView& dy, const ConstView& winners,
                         const View& dx) {
  const SparseKernels* kernels = sparse_kernels(dx.dtype);
  const bool in_bands =
      kernels != nullptr && winners.dtype == DType::kInt16 &&
      plan.axes[0].outputs * plan.axes[1].outputs * plan.axes[2].outputs < INT32_MAX - 64;
  if (!in_bands && outputs_per_element(dy, dx) >= 1) return false;

  with_format(dx.dtype, [&]<class F>(F) {
    // A part of a larger gradient is not one block of memory.
    const BitsOf<F> zero = 0;
    parallel_copy(CopyLoop(dx.shape, {dx.strides, Dims{0, 0, 0, 0, 0}}), dx.data, &zero,
                  sizeof(zero));
    if (winners.dtype == DType::kInt16 && windows_are_apart(plan))
      return place_each<F>(plan, dy, winners, dx);
    if constexpr (Half<F>) {
      if (in_bands) return sum_bands<F>({plan, *kernels, dy, winners, dx});
    }
    (winners.dtype == DType::kInt64 ? sum_plainly<F, int64_t>
                                    : sum_plainly<F, uint16_t>)(plan, dy, winners, dx);
  });
  return true;
}

}  // namespace halfulp::cpu
