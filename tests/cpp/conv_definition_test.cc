// The plain code of a convolution shares its windows with the SIMD code, so their agreement says
// nothing about those. This compares a convolution and its gradients with the definition.

#include <gtest/gtest.h>

#include <cmath>
#include <utility>
#include <vector>

#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/halfulp.h"
#include "product_calls.h"

namespace halfulp::test {
namespace {

// The places, in contiguous arrays, of an element of each array that meet in one term.
struct Term {
  int64_t image;
  int64_t weight;
  int64_t feature;
};

// A transposed convolution has the terms of the plain one from its result to its input.
std::vector<Term> terms_of(const Convolution& c) {
  const ConvOptions& o = c.options;
  const Dims& image = o.transposed ? c.y_shape : c.x_shape;
  const Dims& features = o.transposed ? c.x_shape : c.y_shape;
  const Dims image_strides = contiguous_strides(image);
  const Dims weight_strides = contiguous_strides(c.weight_shape);
  const Dims feature_strides = contiguous_strides(features);
  const int rank = spatial_rank(o.data_format);
  const int first = image.size() - rank - (is_channels_last(o.data_format) ? 1 : 0);
  const int channel = is_channels_last(o.data_format) ? image.size() - 1 : first - 1;

  std::vector<Term> terms;
  for (int64_t n = 0; n < (image.size() == rank + 2 ? image[0] : 1); ++n) {
    for (int64_t out = 0; out < c.weight_shape[0]; ++out) {
      const int64_t group = out / (c.weight_shape[0] / o.groups);
      for (int64_t in = 0; in < c.weight_shape[1]; ++in) {
        terms.push_back(
            {n * image_strides[0] + (group * c.weight_shape[1] + in) * image_strides[channel],
             out * weight_strides[0] + in * weight_strides[1],
             n * feature_strides[0] + out * feature_strides[channel]});
      }
    }
  }
  for (int i = 0; i < rank; ++i) {
    const int axis = first + i;
    const int64_t taps = c.weight_shape[2 + i];
    const int64_t last = (features[axis] - 1) * o.stride[i] + (taps - 1) * o.dilation[i];
    const int64_t before =
        o.same_padding ? std::max<int64_t>(last + 1 - image[axis], 0) / 2 : o.padding[2L * i];
    const std::vector<Term> outer = std::exchange(terms, {});
    for (int64_t feature = 0; feature < features[axis]; ++feature) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t position = feature * o.stride[i] + tap * o.dilation[i] - before;
        if (position < 0 || position >= image[axis]) continue;
        for (const Term& term : outer) {
          terms.push_back({term.image + position * image_strides[axis],
                           term.weight + tap * weight_strides[2 + i],
                           term.feature + feature * feature_strides[axis]});
        }
      }
    }
  }
  return terms;
}

// Sums of these are exact in a float. One of them may be infinite.
Array small_integers(Draw& draw, const Dims& shape) {
  Array array(DType::kFloat32, shape);
  const std::span<float> values = array.memory<float>();
  for (float& value : values) value = static_cast<float>(draw.below(15) - 7);
  if (!values.empty() && draw.one_in(3)) values[draw.below(std::ssize(values))] = INFINITY;
  return array;
}

bool has_values(const Array& array, const std::vector<float>& expected) {
  return std::ranges::equal(array.memory<float>(), expected, [](float a, float b) {
    return a == b || (std::isnan(a) && std::isnan(b));
  });
}

TEST(Conv, SumsTheTermsOfItsDefinition) {
  Draw draw(1);
  for (int calls = 0; calls < 300;) {
    const std::optional<Convolution> c = draw_convolution(draw, calls % 2 == 1, 20'000);
    if (!c) continue;
    ++calls;
    SCOPED_TRACE(text(describe(c->options), " x ", c->x_shape, " weight ", c->weight_shape));
    const Array x = small_integers(draw, c->x_shape);
    const Array weight = small_integers(draw, c->weight_shape);
    const Array dy = small_integers(draw, c->y_shape);
    const auto at = [](const Array& array, int64_t place) {
      return static_cast<const float*>(array.view().data)[place];
    };
    std::vector<float> y(element_count(c->y_shape));
    std::vector<float> dx(element_count(c->x_shape));
    std::vector<float> dweight(element_count(c->weight_shape));
    for (const Term& term : terms_of(*c)) {
      const int64_t in_x = c->options.transposed ? term.feature : term.image;
      const int64_t in_y = c->options.transposed ? term.image : term.feature;
      y[in_y] += at(x, in_x) * at(weight, term.weight);
      dx[in_x] += at(dy, in_y) * at(weight, term.weight);
      dweight[term.weight] += at(dy, in_y) * at(x, in_x);
    }

    const std::array results{small_integers(draw, c->y_shape), small_integers(draw, c->x_shape),
                             small_integers(draw, c->weight_shape)};
    conv(x, weight, {}, c->options, results[0]);
    conv_backward_x(dy, weight, c->options, results[1]);
    conv_backward_weight(dy, x, c->options, results[2]);
    ASSERT_TRUE(has_values(results[0], y));
    ASSERT_TRUE(has_values(results[1], dx));
    ASSERT_TRUE(has_values(results[2], dweight));
  }
}

}  // namespace
}  // namespace halfulp::test
