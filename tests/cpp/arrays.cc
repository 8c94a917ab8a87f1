#include "arrays.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include "core/dtype.h"
#include "core/layout.h"
#include "numeric/integer.h"

namespace halfulp::test {
namespace {

template <class T>
void copy_axes(int axis, const View& from, const T* source, const View& to, T* target) {
  if (axis == from.shape.size()) {
    *target = *source;
    return;
  }
  for (int64_t i = 0; i < from.shape[axis]; ++i) {
    copy_axes(axis + 1, from, source + i * from.strides[axis], to, target + i * to.strides[axis]);
  }
}

}  // namespace

// Whole pages, between two that fault.
struct Array::Mapping {
  explicit Mapping(int64_t bytes) : size(round_up(bytes, page)) {
    void* all = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED) throw std::bad_alloc();
    start = static_cast<uint8_t*>(all) + page;
    mprotect(start, size, PROT_READ | PROT_WRITE);
  }
  ~Mapping() {
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    munmap(start - page, size + 2 * page);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  int64_t page = sysconf(_SC_PAGESIZE);
  int64_t size;
  uint8_t* start;
};

Array::Array(DType dtype, const Dims& shape, const Dims& strides, bool guard_the_start) {
  Range reach{0, element_count(shape) > 0 ? 1 : 0};
  for (int axis = 0; axis < shape.size() && !reach.empty(); ++axis) {
    (strides[axis] < 0 ? reach.begin : reach.end) += (shape[axis] - 1) * strides[axis];
  }
  const int64_t size = reach.size() * size_of(dtype);
  mapping_ = std::make_shared<Mapping>(size);
  const int64_t slack = mapping_->size - size;
  bytes_ = {mapping_->start + (guard_the_start ? 0 : slack), static_cast<size_t>(size)};
  ASAN_POISON_MEMORY_REGION(mapping_->start + (guard_the_start ? size : 0), slack);
  view_ = {bytes_.data() - reach.begin * size_of(dtype), dtype, shape, strides};
}

Array Array::with_strides(const Dims& strides) const {
  Array copy(view_.dtype, view_.shape, strides);
  if (bytes_.empty()) return copy;
  with_width(size_of(view_.dtype), [&]<class T>(T) {
    copy_axes(0, view_, static_cast<T*>(view_.data), copy.view_, static_cast<T*>(copy.view_.data));
  });
  return copy;
}

void Array::freeze() const { mprotect(mapping_->start, mapping_->size, PROT_READ); }

bool have_same_bits(const Array& a, const Array& b) {
  return std::memcmp(a.memory().data(), b.memory().data(), a.memory().size()) == 0;
}

}  // namespace halfulp::test
