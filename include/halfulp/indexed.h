#pragma once

#include <cstdint>
#include <optional>

#include "halfulp/array.h"
#include "halfulp/index_error.h"

// Sums over indices. However often an index is repeated, its terms are added exactly and the
// result is rounded once. A sum that is zero is +0, and an element that no index names is copied.
//
// The floating arrays of a call have one dtype. Indices are int32 or int64, and one that is
// negative or too large throws IndexError. A negative `axis` counts from the end.
namespace halfulp {

struct EmbeddingOptions {
  /// This row of the weight gets no gradient. A negative one counts from the end.
  std::optional<int64_t> padding_idx{};
  /// Each row's gradient is divided by the number of times that it was looked up.
  bool scale_grad_by_freq = false;
  /// The result has zeros in place of the padding row, as in Paddle. PyTorch copies that row.
  bool zeros_at_padding = false;
};

/// x's shape, followed by the length of the rows of the weight, which is a matrix.
HALFULP_API Dims embedding_shape(const Dims& x_shape, const Dims& weight_shape);

/// y[i..., :] = weight[x[i...], :].
HALFULP_API void embedding(const ConstView& x, const ConstView& weight,
                           const EmbeddingOptions& options, const View& y,
                           const Context& context = {});
HALFULP_API void embedding_backward(const ConstView& dy, const ConstView& x,
                                    const EmbeddingOptions& options, const View& dweight,
                                    const Context& context = {});

/// y = x + alpha * s, where the slice s[j] along `axis` is the sum of the slices source[i] with
/// index[i] = j. `y` may be the very same view as `x`, and then only the named slices are touched.
HALFULP_API void index_add(const ConstView& x, int64_t axis, const ConstView& index,
                           const ConstView& source, double alpha, const View& y,
                           const Context& context = {});
/// This is also x's gradient in `scatter_add`.
HALFULP_API void index_add_backward_x(const ConstView& dy, const View& dx,
                                      const Context& context = {});
HALFULP_API void index_add_backward_source(const ConstView& dy, int64_t axis,
                                           const ConstView& index, double alpha,
                                           const View& dsource, const Context& context = {});

/// y is x, with src[p] added at position p for every position p of `index`, except that index[p]
/// replaces p's coordinate along `axis`. The three have one rank. `index` may be shorter than `src`
/// along any axis, and than `x` along the others. `y` may be the very same view as `x`.
HALFULP_API void scatter_add(const ConstView& x, int64_t axis, const ConstView& index,
                             const ConstView& src, const View& y, const Context& context = {});
HALFULP_API void scatter_add_backward_src(const ConstView& dy, int64_t axis, const ConstView& index,
                                          const View& dsrc, const Context& context = {});

}  // namespace halfulp
