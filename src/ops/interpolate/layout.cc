#include "ops/interpolate/layout.h"

#include <cstring>
#include <utility>

#include "core/dtype.h"
#include "core/layout.h"

namespace halfulp::cpu {
namespace {

using Axis = Loop<2>::Axis;

template <class T>
void gather_row(const T* from, const std::vector<int64_t>& offsets, const Axis& lanes, T* to) {
  // Shorter pixels are copied sooner than the C library is called.
  constexpr size_t kLongPixelBytes = 16;
  const int64_t length = lanes.length;
  const int64_t stride = lanes.stride[ImageLayout::kFrom];
  if (stride == 1 && length * sizeof(T) >= kLongPixelBytes) {
    for (const int64_t offset : offsets) {
      std::memcpy(to, from + offset, length * sizeof(T));
      to += length;
    }
    return;
  }
  for (int64_t lane = 0; lane < length; ++lane) {
    T* next = to + lane;
#pragma GCC unroll 4
    for (const int64_t offset : offsets) {
      *next = from[offset + lane * stride];
      next += length;
    }
  }
}

template <class T>
T* gather_plane(const T* from, const PixelOffsets& offsets, const Axis& lanes, T* to) {
  const int64_t length = std::ssize(offsets[2]) * lanes.length;
  const T* last = nullptr;
  for (const int64_t depth : offsets[0]) {
    for (const int64_t height : offsets[1]) {
      const T* row = from + depth + height;
      if (row == last) {
        std::memcpy(to, to - length, length * sizeof(T));
      } else {
        gather_row(row, offsets[2], lanes, to);
      }
      last = row;
      to += length;
    }
  }
  return to;
}

}  // namespace

ImageLayout::ImageLayout(const InterpolatePlan& plan, const ConstView& from, const View& to) {
  const auto axis_at = [&](int axis) {
    const bool is_trivial = from.shape[axis] == 1 && to.shape[axis] == 1;
    return is_trivial ? Axis{1, {}} : Axis{to.shape[axis], {to.strides[axis], from.strides[axis]}};
  };
  const int channel_axis = plan.is_channels_last ? to.shape.size() - 1 : plan.first_axis - 1;
  const Axis channels = axis_at(channel_axis);
  const size_t larger = element_count(from.shape) > element_count(to.shape) ? kFrom : kTo;
  const bool has_lanes = channels.stride[larger] == 1;

  if (to.shape.size() == plan.rank + 2) loop.push_back(axis_at(0));
  if (!has_lanes) loop.push_back(channels);
  loop.merge();
  if (loop.rank() == 1) loop.push_back(std::exchange(loop[0], {1, {}}));
  for (int i = plan.rank - kMostResizedAxes; i < plan.rank; ++i) {
    loop.push_back(i < 0 ? Axis{1, {}} : axis_at(plan.first_axis + i));
  }
  loop.push_back(has_lanes ? channels : Axis{1, {}});
}

void gather_pixels(const Loop<2>& box, const PixelOffsets& offsets, const void* from, int width,
                   void* to) {
  Loop<2> planes;
  planes.push_back(box[ImageLayout::kBatch]);
  planes.push_back(box[ImageLayout::kPlanes]);
  with_width(width, [&]<class T>(T) {
    T* next = static_cast<T*>(to);
    planes.for_each([&](const Loop<2>::Offsets& at) {
      next = gather_plane(static_cast<const T*>(from) + at[ImageLayout::kFrom], offsets,
                          box[ImageLayout::kLanes], next);
    });
  });
}

}  // namespace halfulp::cpu
