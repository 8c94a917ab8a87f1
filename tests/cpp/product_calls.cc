#include "product_calls.h"

#include <algorithm>
#include <cmath>

#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/matmul.h"

namespace halfulp::test {
namespace {

// Small calls only need to cover a few tiles. A large one has several blocks, of several steps.
int64_t multiplications_at(Scale scale) {
  return 2000 + scale.elements * (scale.elements < 10'000 ? 6 : 20);
}

// The plain code spends about as long on rounding a result as on 16 of its terms.
bool is_within(int64_t multiplications, std::initializer_list<Dims> arrays) {
  return std::ranges::all_of(
      arrays, [&](const Dims& shape) { return element_count(shape) <= multiplications / 16; });
}

// A length of at most `most`, which is often at the edge of a vector, a tile or a block.
int64_t draw_length(Draw& draw, int64_t most) {
  const int64_t edge = draw.pick({4, 8, 16, 24, 32, 96, 128, 192, 384, 512, 1024, 2048, 4096});
  const int64_t length = edge + draw.pick({1, 1, 0, -1, 5});
  return length <= most && !draw.one_in(3) ? length : most - draw.below(most - most / 8);
}

// `batch` products of [rows, terms] and [terms, columns].
struct Sides {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t terms = 1;
};

// Each kind of shape has a method of its own, or another way to share its work among threads.
enum class Shapes : uint8_t { kAny, kFewRows, kLongSums, kManyResults, kManySmall };

Sides draw_sides(Draw& draw, int64_t multiplications) {
  Sides s;
  const auto length = [&](int64_t most, int64_t for_the_others = 1) {
    const int64_t left = multiplications / (s.batch * s.rows * s.columns * s.terms);
    return draw_length(draw, std::clamp<int64_t>(left / for_the_others, 1, most));
  };
  const auto kind = static_cast<Shapes>(draw.pick({0, 0, 0, 1, 1, 1, 2, 3, 4, 4}));
  if (kind != Shapes::kManySmall) s.batch = draw.pick({1, 1, 1, 1, 2, 3, 6});
  if (kind == Shapes::kAny) {
    s.rows = length(400, 64);
    s.columns = length(800, 8);
    s.terms = length(1000);
  } else if (kind == Shapes::kFewRows) {
    s.rows = 1 + draw.below(5);
    s.columns = length(draw.pick({40, 5000}), 4);
    s.terms = length(INT64_MAX, 4);
  } else if (kind == Shapes::kLongSums) {
    s.batch = draw.pick({1, 1, 1, 3, 9});
    s.rows = length(draw.pick({1, 4, 30}));
    s.columns = length(draw.pick({1, 4, 30}));
    s.terms = length(INT64_MAX, draw.pick({1, 8, 32}));
  } else if (kind == Shapes::kManyResults) {
    s.rows = length(draw.pick({30, 400}), 100);
    s.columns = length(INT64_MAX, 16);
    s.terms = length(20);
  } else {
    s.rows = length(draw.pick({2, 5, 20}));
    s.columns = length(draw.pick({2, 5, 20}));
    s.terms = length(draw.pick({2, 5, 20, 1200}), 8);
    s.batch = length(draw.pick({12, 100, 3000}));
  }
  if (draw.one_in(2)) std::swap(s.rows, s.columns);
  if (draw.one_in(25)) *draw.pick<int64_t*>({&s.terms, &s.rows, &s.columns, &s.batch}) = 0;
  return s;
}

// Up to `rank` axes, with at most so many elements in all.
Dims split(Draw& draw, int64_t elements, int64_t rank) {
  Dims shape;
  for (int axis = 0; axis + 1 < rank; ++axis) {
    shape.push_back(std::min(draw.pick({2, 3, 1, 5}), std::max<int64_t>(elements, 1)));
    elements /= shape[axis];
  }
  if (rank > 0) shape.push_back(elements);
  return shape;
}

Dims followed_by(Dims shape, std::initializer_list<int64_t> lengths) {
  for (const int64_t length : lengths) shape.push_back(length);
  return shape;
}

// A shape that broadcasts to this one. A bias is mostly the last axis alone.
Dims addend_shape(Draw& draw, const Dims& shape) {
  const int64_t rank = std::min<int64_t>(draw.pick({1, 1, kMaxRank, 0}), shape.size());
  Dims addend;
  for (int axis = shape.size() - static_cast<int>(rank); axis < shape.size(); ++axis) {
    addend.push_back(draw.one_in(4) ? 1 : shape[axis]);
  }
  return addend;
}

struct Factors {
  Dims a;
  Dims b;
  Dims y;
};

std::optional<Factors> draw_factors(Draw& draw, Scale scale) {
  const Sides s = draw_sides(draw, multiplications_at(scale));
  const int64_t batch_rank = s.batch == 1 ? draw.pick({0, 0, 0, 1}) : draw.pick({1, 1, 2, 3, 6});
  const Dims batch = split(draw, s.batch, batch_rank);
  Factors f{followed_by(operand_shape(draw, batch), {s.rows, s.terms}),
            followed_by(operand_shape(draw, batch), {s.terms, s.columns}),
            {}};
  if (s.rows == 1 && draw.one_in(2)) f.a = {s.terms};
  if (s.columns == 1 && draw.one_in(2)) f.b = {s.terms};
  f.y = matmul_shape(f.a, f.b);
  if (!is_within(multiplications_at(scale), {f.a, f.b, f.y})) return {};
  return f;
}

// The last four leave no bounds in doubles, so every result is then summed in integers.
double draw_scalar(Draw& draw) {
  return draw.pick<double>({1, 1, -1, 0.5, 0, 0.1, -1.0 / 3, -3, 1 + 0x1p-52, 0x1p-20, -0x1p300,
                            0x1.8p-300, 0x1p-1074, 1e308, -INFINITY, NAN});
}

// The options of one spatial axis, which lead from an image to its features.
struct Taps {
  int64_t count;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};

Taps draw_taps(Draw& draw, int64_t length, bool transposed) {
  constexpr int64_t kLargest = INT32_MAX;
  const int64_t many = 1 + draw.below(std::min<int64_t>(2 * length, 70));
  Taps t{draw.pick({3, 3, 3, 1, 2, 4, 5, 7, many})};
  if (draw.one_in(12)) {  // Most of these taps are far from the data.
    t.dilation = kLargest / t.count;
    t.stride = draw.pick({1, 2, t.dilation, transposed ? kLargest / length : kLargest});
    const int64_t reach = (t.count - 1) * t.dilation + (transposed ? (length - 1) * t.stride : 0);
    t.before = std::min(draw.below(t.count) * t.dilation + draw.below(3), reach);
    t.after = std::max<int64_t>(reach - t.before - draw.below(3), 0);
    return t;
  }
  t.stride = draw.pick({1, 1, 1, 2, 2, 3, 4, t.count, t.count + 2});
  t.dilation = draw.pick({1, 1, 1, 1, 2, 3, 6, 1 + length / 3});
  const int64_t reach = (t.count - 1) * t.dilation;
  t.before = t.after = draw.one_in(3) ? 0 : reach / 2;
  if (draw.one_in(4)) t.before = draw.below(reach + 4);
  if (draw.one_in(4)) t.after = draw.below(reach + 4);
  return t;
}

std::optional<Call> convolution_call(Draw& draw, Scale scale, bool transposed) {
  const std::optional<Convolution> c =
      draw_convolution(draw, transposed, multiplications_at(scale));
  if (!c) return {};
  return conv_call_of(draw, scale.dtype, *c);
}

}  // namespace

std::optional<Convolution> draw_convolution(Draw& draw, bool transposed, int64_t multiplications) {
  const auto rank = draw.pick<int>({2, 2, 2, 1, 1, 3});
  const bool channels_last = draw.one_in(3);
  ConvOptions options{.data_format = static_cast<DataFormat>(2 * rank - (channels_last ? 1 : 2)),
                      .groups = draw.pick({1, 1, 1, 1, 2, 3, 4, 9, 33, 70}),
                      .transposed = transposed};
  const auto channels = [&] {
    return options.groups > 3 ? draw.pick({1, 1, 1, 1, 2, 3, 9})
                              : 1 + draw.below(draw.pick({4, 40}));
  };
  const int64_t ins = draw.one_in(50) ? 0 : channels();
  const int64_t outs = draw.one_in(50) ? 0 : channels();
  const int64_t batch = draw.one_in(50) ? 0 : draw.pick({1, 1, 2, 3, 10});

  // This supposes nine taps. The true cost is checked at the end.
  const int64_t each = 9 * options.groups * std::max<int64_t>(batch * ins * outs, 1);
  const Dims plane = draw.shape(rank, std::max<int64_t>(multiplications / each, 1));
  Dims x_shape;
  if (batch != 1 || !draw.one_in(4)) x_shape.push_back(batch);
  if (!channels_last) x_shape.push_back(options.groups * ins);
  Dims weight_shape =
      transposed ? Dims{options.groups * ins, outs} : Dims{options.groups * outs, ins};
  for (const int64_t length : plane) {
    if (length == 0) return {};
    const Taps taps = draw_taps(draw, length, transposed);
    x_shape.push_back(length);
    weight_shape.push_back(taps.count);
    options.stride.push_back(taps.stride);
    options.dilation.push_back(taps.dilation);
    options.padding.insert(options.padding.end(), {taps.before, taps.after});
    if (!transposed) continue;
    options.output_padding.push_back(draw.below(std::min<int64_t>(taps.stride, 3)));
  }
  if (channels_last) x_shape.push_back(options.groups * ins);
  options.same_padding = !transposed && draw.one_in(10);
  if (options.same_padding) options.padding.clear();

  Dims y_shape;
  try {
    y_shape = conv_shape(x_shape, weight_shape, options);
  } catch (const ValueError&) {
    return {};
  }
  // An empty array may still have long axes, and a convolution may walk along those.
  const auto size = [](const Dims& shape, int first_axis) {
    double size = 1;
    for (int i = first_axis; i < shape.size(); ++i) size *= std::fmax(shape[i], 1);
    return size;
  };
  const double work =
      std::max({size(transposed ? x_shape : y_shape, 0) * size(weight_shape, 1),
                16 * size(x_shape, 0), 16 * size(y_shape, 0), 16 * size(weight_shape, 0)});
  if (work > static_cast<double>(multiplications)) return {};
  return Convolution{options, x_shape, weight_shape, y_shape};
}

std::string describe(const ConvOptions& o) {
  return text(o.data_format, " stride ", Listed{o.stride}, " dilation ", Listed{o.dilation},
              " padding ", Listed{o.padding}, " same ", o.same_padding, " groups ", o.groups,
              " transposed ", o.transposed, " output_padding ", Listed{o.output_padding});
}

std::optional<Call> matmul_call(Draw& draw, Scale scale) {
  const std::optional<Factors> f = draw_factors(draw, scale);
  if (!f) return {};
  draw.choose_factors();
  return Call{"",
              {draw.factor(scale.dtype, f->a), draw.factor(scale.dtype, f->b),
               draw.factor(scale.dtype, f->y)},
              {draw.result(scale.dtype, f->y), draw.result(scale.dtype, f->a),
               draw.result(scale.dtype, f->b)},
              [](const Arrays& in, const Arrays& out) {
                matmul(in[0], in[1], out[0]);
                matmul_backward_a(in[2], in[1], out[1]);
                matmul_backward_b(in[2], in[0], out[2]);
              },
              /*keeps_flags=*/true};
}

std::optional<Call> linear_call(Draw& draw, Scale scale) {
  const Sides s = draw_sides(draw, multiplications_at(scale));
  const int64_t rows = s.batch * s.rows;
  const Dims x = followed_by(split(draw, rows, draw.pick({1, 1, 2, 2, 3, 7, 0})), {s.terms});
  const Dims weight = s.columns == 1 && draw.one_in(2) ? Dims{s.terms} : Dims{s.columns, s.terms};
  const Dims y = linear_shape(x, weight);
  if (!is_within(multiplications_at(scale), {x, weight, y})) return {};
  const Dims bias = addend_shape(draw, y);
  const bool has_bias = !draw.one_in(4);
  draw.choose_factors();
  return Call{text("bias ", has_bias),
              {draw.factor(scale.dtype, x), draw.factor(scale.dtype, weight),
               draw.factor(scale.dtype, bias), draw.factor(scale.dtype, y)},
              {draw.result(scale.dtype, y), draw.result(scale.dtype, x),
               draw.result(scale.dtype, weight), draw.result(scale.dtype, bias)},
              [has_bias](const Arrays& in, const Arrays& out) {
                linear(in[0], in[1], has_bias ? std::optional<ConstView>(in[2]) : std::nullopt,
                       out[0]);
                linear_backward_x(in[3], in[1], out[1]);
                linear_backward_weight(in[3], in[0], out[2]);
                linear_backward_bias(in[3], out[3]);
              },
              /*keeps_flags=*/true};
}

Call addmm_call_of(Draw& draw, DType dtype, const Dims& a, const Dims& b, double beta,
                   double alpha) {
  const Dims y = matmul_shape(a, b);
  const Dims x = addend_shape(draw, y);
  draw.choose_factors();
  return Call{
      text(std::hexfloat, "beta ", beta, " alpha ", alpha),
      {draw.factor(dtype, x), draw.factor(dtype, a), draw.factor(dtype, b), draw.factor(dtype, y)},
      {draw.result(dtype, y), draw.result(dtype, x), draw.result(dtype, a), draw.result(dtype, b)},
      [beta, alpha](const Arrays& in, const Arrays& out) {
        addmm(in[0], in[1], in[2], beta, alpha, out[0]);
        addmm_backward_x(in[3], beta, out[1]);
        addmm_backward_a(in[3], in[2], alpha, out[2]);
        addmm_backward_b(in[3], in[1], alpha, out[3]);
      },
      /*keeps_flags=*/true};
}

std::optional<Call> addmm_call(Draw& draw, Scale scale) {
  const std::optional<Factors> f = draw_factors(draw, scale);
  if (!f) return {};
  const double beta = draw_scalar(draw);
  const double alpha = draw_scalar(draw);
  return addmm_call_of(draw, scale.dtype, f->a, f->b, beta, alpha);
}

Call conv_call_of(Draw& draw, DType dtype, const Convolution& c) {
  const int channel_axis =
      c.y_shape.size() - 1 -
      (is_channels_last(c.options.data_format) ? 0 : spatial_rank(c.options.data_format));
  const Dims bias_shape{c.y_shape[channel_axis]};
  const bool has_bias = draw.one_in(2);
  draw.choose_factors();
  return Call{describe(c.options),
              {draw.factor(dtype, c.x_shape), draw.factor(dtype, c.weight_shape),
               draw.factor(dtype, bias_shape), draw.factor(dtype, c.y_shape)},
              {draw.result(dtype, c.y_shape), draw.result(dtype, c.x_shape),
               draw.result(dtype, c.weight_shape), draw.result(dtype, bias_shape)},
              [has_bias, options = c.options](const Arrays& in, const Arrays& out) {
                conv(in[0], in[1], has_bias ? std::optional<ConstView>(in[2]) : std::nullopt,
                     options, out[0]);
                conv_backward_x(in[3], in[1], options, out[1]);
                conv_backward_weight(in[3], in[0], options, out[2]);
                conv_backward_bias(in[3], options, out[3]);
              },
              /*keeps_flags=*/true};
}

std::optional<Call> conv_call(Draw& draw, Scale scale) {
  return convolution_call(draw, scale, false);
}

std::optional<Call> conv_transpose_call(Draw& draw, Scale scale) {
  return convolution_call(draw, scale, true);
}

}  // namespace halfulp::test
