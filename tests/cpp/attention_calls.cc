#include "attention_calls.h"

#include <cmath>

#include "core/element.h"
#include "core/layout.h"
#include "halfulp/attention.h"

namespace halfulp::test {
namespace {

Dims matrices_of(Dims batch, int64_t lines, int64_t columns) {
  batch.push_back(lines);
  batch.push_back(columns);
  return batch;
}

// An array with drawn strides, whose elements are value(random bits).
Array filled(Draw& draw, DType dtype, const Dims& shape, double (*value)(uint64_t)) {
  Array array = draw.result(dtype, shape);
  Bits bits{static_cast<uint64_t>(draw.below(256))};
  for (int64_t i = 0; i < element_count(shape); ++i) {
    const double x = value(bits.next());
    write_element(array.view().data, dtype, i,
                  with_format(dtype, [&]<class F>(F) -> uint64_t { return from_double<F>(x); }));
  }
  array.freeze();
  return array;
}

double moderate(uint64_t bits) { return static_cast<double>(bits >> 40) * 0x1p-22 - 2; }

// Values of every size saturate any softmax, and take the plain code long, so most are moderate.
Array attention_operand(Draw& draw, DType dtype, const Dims& shape, bool is_tiny) {
  if (is_tiny && draw.one_in(4))
    return draw.one_in(2) ? draw.input(dtype, shape) : draw.factor(dtype, shape);
  return filled(draw, dtype, shape,
                draw.pick<double (*)(uint64_t)>({
                    moderate,
                    moderate,
                    moderate,
                    [](uint64_t bits) { return 12 * moderate(bits); },
                    [](uint64_t bits) { return std::floor(moderate(bits)); },
                    [](uint64_t bits) { return std::max(moderate(bits), 0.0); },
                    [](uint64_t bits) { return bits % 300 == 0 ? NAN : moderate(bits); },
                    [](uint64_t /*bits*/) { return 1.0; },
                }));
}

Array attention_mask(Draw& draw, DType dtype, const Dims& shape) {
  if (draw.one_in(2)) return draw.input(DType::kBool, shape);
  // Compilers evaluate arguments in different orders, so each draw has a statement of its own.
  const auto value = draw.pick<double (*)(uint64_t)>({
      moderate,
      [](uint64_t bits) { return bits % 3 == 0 ? -INFINITY : moderate(bits); },
      [](uint64_t bits) { return bits % 32 != 0 ? -INFINITY : 0.0; },
      [](uint64_t bits) { return bits % 2 == 0 ? -10000.0 : 0.0; },
  });
  return filled(draw, draw.one_in(4) ? DType::kFloat32 : dtype, shape, value);
}

}  // namespace

std::optional<Call> attention_call(Draw& draw, Scale scale) {
  const std::array<int64_t, 4> lengths{draw.pick({1, 1, 2, 3, 4, 5, 9, 17, 40, 70, 131, 0}),
                                       draw.pick({1, 2, 3, 7, 8, 9, 33, 64, 65, 130, 0}),
                                       draw.pick({1, 2, 3, 8, 9, 16, 33, 0}),
                                       draw.pick({1, 2, 5, 8, 17, 32, 40, 0})};
  const auto [queries, keys, key_width, value_width] = lengths;
  Dims batch;
  for (int64_t axes = draw.pick({0, 1, 1, 2, 2, 6}); axes > 0; --axes) {
    batch.push_back(axes > 2 ? 1 : draw.pick({1, 2, 2, 3, 4, 6}));
  }
  // The plain code spends about as long on a weight as on 8 terms.
  const int64_t work = element_count(batch) * queries * keys * (8 + key_width + value_width);
  const bool is_large = scale.elements > 10'000;
  if (work > scale.elements * 2 || (is_large && work < scale.elements)) return {};
  if (work * key_width * value_width == 0 && !draw.one_in(8)) return {};

  AttentionOptions options{.is_causal = draw.one_in(3),
                           .enable_gqa = batch.size() > 0 && draw.one_in(2)};
  if (draw.one_in(3))
    options.scale = draw.pick<double>({1, 0.3, -0.7, 0, work < 2000 ? 0x1p-70 : 2});
  if (draw.one_in(4)) options.dropout_p = draw.pick<double>({0.1, 0.5, 1});
  options.dropout_key = draw.below(256);
  std::array<Dims, 2> others{operand_shape(draw, batch), {}};
  others[1] = draw.one_in(5) ? operand_shape(draw, batch) : others[0];
  Dims of_query = operand_shape(draw, batch);
  if (options.enable_gqa) {
    const int last = batch.size() - 1;
    of_query = others[0] = others[1] = batch;
    for (Dims& other : others) {
      if (batch[last] % 2 == 0 && !draw.one_in(5))
        other[last] = draw.one_in(4) ? 2 : batch[last] / 2;
    }
  }
  const std::array shapes{matrices_of(of_query, queries, key_width),
                          matrices_of(others[0], keys, key_width),
                          matrices_of(others[1], keys, value_width)};
  const Dims y = scaled_dot_product_attention_shape(shapes[0], shapes[1], shapes[2], options);

  Call call;
  call.options = text("scale ", options.scale.value_or(NAN), ", causal ", options.is_causal,
                      ", grouped ", options.enable_gqa, ", dropout ", options.dropout_p);
  call.keeps_flags = true;
  for (const Dims& shape : {y, shapes[0], shapes[1], shapes[2]}) {
    call.inputs.push_back(attention_operand(draw, scale.dtype, shape, work < 1000));
  }
  if (draw.one_in(2)) {
    Dims scores = y;
    scores[y.size() - 1] = keys;
    call.inputs.push_back(attention_mask(draw, scale.dtype, operand_shape(draw, scores)));
  }
  std::vector<size_t> wanted;  // The inputs whose gradients follow y among the results.
  call.results.push_back(draw.result(scale.dtype, y));
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const View input = call.inputs[i];
    if (input.dtype == DType::kBool || draw.one_in(5)) continue;
    wanted.push_back(i);
    call.results.push_back(draw.result(input.dtype, input.shape));
  }
  call.run = [options, wanted](const Arrays& in, const Arrays& out) {
    const auto mask = in.size() > 4 ? std::optional<ConstView>(in[4]) : std::nullopt;
    scaled_dot_product_attention(in[1], in[2], in[3], mask, options, out[0]);
    std::array<std::optional<View>, 5> of;
    for (size_t i = 0; i < wanted.size(); ++i) of[wanted[i]] = out[i + 1].view();
    scaled_dot_product_attention_backward(in[0], in[1], in[2], in[3], mask, options,
                                          {of[1], of[2], of[3], of[4]});
  };
  return call;
}

}  // namespace halfulp::test
