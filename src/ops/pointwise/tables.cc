#include "ops/pointwise/tables.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>

#include "core/dtype.h"
#include "cpu/parallel.h"
#include "ops/pointwise/evaluator.h"
#include "ops/pointwise/plain.h"

namespace halfulp::cpu::pointwise {
namespace {

// A call of this size that makes a table takes a few times as long as it would without one.
constexpr int64_t kLeastCallForParameters = 1 << 14;

struct Key {
  Function function;
  bool is_derivative;
  bool holds_factors;
  DType dtype;
  Target target;  // Every target makes the same table, which tests can show only if each does so.
  std::array<uint64_t, 3> parameters;  // As bits, which tell the zeros apart.

  bool operator==(const Key&) const = default;
};

// This guards the cache. A forked child must not inherit it from another thread.
constinit std::mutex mutex;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

// The tables, in the order of their last use. A call that reads one shares its ownership.
class Cache {
 public:
  std::shared_ptr<const void> find(const Key& key) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().table;
  }

  void add(const Key& key, std::shared_ptr<const void> table) {
    const std::scoped_lock lock(mutex);
    entries_.back() = {key, std::move(table)};
    std::rotate(entries_.begin(), entries_.end() - 1, entries_.end());
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const void> table;
  };

  std::array<Entry, kMostTables> entries_{};
};

// It is never destroyed, since other threads may be inside a kernel while the process exits.
constinit union Lasting {
  Cache cache{};
  ~Lasting() {}
} lasting;

template <Half F>
uint32_t entry_between(double one, double other) {
  using Limits = std::numeric_limits<float>;
  constexpr uint32_t kUnknown = Float32::kNaN | kInexactEntry;
  if (std::isnan(other)) return Float32::kNaN;
  const double size = std::abs(other);
  if (one != other && !(std::abs(one - other) <= 0x1p-30 * size)) return kUnknown;
  const uint32_t sign = std::signbit(other) ? Float32::kSign : 0;
  if (size == 0 || std::isinf(size)) return sign | (size == 0 ? 0 : Float32::kInfinity);

  // Beyond these, the product with any finite half but zero rounds to zero or to infinity. So they
  // stand for all that is beyond them. For bfloat16, their floats are zero and infinity.
  constexpr double kSpread = to_double<F>(F::kInfinity - 1) / to_double<F>(1) * 4;
  if (size < 1 / kSpread || size > kSpread) {
    constexpr std::array kEnds{from_double<Float32>(1 / kSpread), from_double<Float32>(kSpread)};
    return sign | kEnds[size > 1] | kInexactEntry;
  }
  if (size < Limits::min() || size > Limits::max() / 2) return kUnknown;

  // Only an entry this short gives ties. Its products are exact in float32, or else they are
  // bfloat16 products of 17 bits below 2^-133. Of those only 2^16 + 1, a prime, would round up to a
  // tie.
  const bool is_exact = one == other && has_bits(size, F::kFractionBits + 2);
  constexpr uint64_t kHalfStep = uint64_t{1} << (Float64::kFractionBits - Float32::kFractionBits);
  const auto rounded =
      std::bit_cast<double>((std::bit_cast<uint64_t>(other) + kHalfStep) & ~(2 * kHalfStep - 1));
  return std::bit_cast<uint32_t>(static_cast<float>(rounded)) | (is_exact ? 0 : kInexactEntry);
}

void fill_batch(Evaluator& evaluator, Elements x, uint16_t* values) {
  evaluator.evaluate({x}, values, x.dtype, kBatch);
}

void fill_batch(Evaluator& evaluator, Elements x, uint32_t* entries) {
  const BatchOfBounds& bounds = evaluator.enclose({x}, kBatch);
  with_half(x.dtype, [&]<class F>(F) {
    for (int i = 0; i < kBatch; ++i) entries[i] = entry_between<F>(bounds.one[i], bounds.other[i]);
  });
}

// Threads that miss the same table at once each make their own, so that none ever waits.
template <class Table>
std::shared_ptr<const Table> table_of(const Curve& curve, DType dtype, int64_t elements) {
  if (elements == 0 || !is_half(dtype) || pointwise_kernels(dtype) == nullptr) return nullptr;
  const Key key{curve.function,
                curve.is_derivative,
                std::is_same_v<Table, FactorTable>,
                dtype,
                current_target(),
                std::bit_cast<decltype(Key::parameters)>(curve.parameters)};
  if (auto found = lasting.cache.find(key)) return std::static_pointer_cast<const Table>(found);
  if (key.parameters != decltype(Key::parameters){} && elements < kLeastCallForParameters) {
    return nullptr;
  }
  const auto table = std::make_shared<Table>();
  parallel_for(kHalfValues / kBatch, kBatch * kScalarCost, [&](int64_t begin, int64_t end) {
    Evaluator evaluator(curve);
    std::array<uint16_t, kBatch> x;
    for (int64_t first = begin * kBatch; first < end * kBatch; first += kBatch) {
      std::iota(x.begin(), x.end(), first);
      fill_batch(evaluator, {x.data(), dtype}, table->data() + first);
    }
  });
  lasting.cache.add(key, table);
  return table;
}

}  // namespace

std::shared_ptr<const ValueTable> value_table(const Curve& curve, DType dtype, int64_t elements) {
  return table_of<ValueTable>(curve, dtype, elements);
}

std::shared_ptr<const FactorTable> factor_table(const Curve& curve, DType dtype, int64_t elements) {
  return table_of<FactorTable>(curve, dtype, elements);
}

}  // namespace halfulp::cpu::pointwise
