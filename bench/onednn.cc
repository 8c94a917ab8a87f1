// oneDNN's pooling, casts and products behind a C interface, for bench/onednn.py.

#include <cstdint>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

using dnnl::memory;

// These three have twins in onednn.py.
struct Array {
  void* data;
  int64_t dtype;
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides;
};

struct Windows {
  int64_t algorithm;
  const int64_t* kernel;
  const int64_t* stride;
  const int64_t* before;
  const int64_t* after;
};

// `gaps` is the dilation less one.
struct Taps {
  int64_t is_transposed;
  const int64_t* stride;
  const int64_t* gaps;
  const int64_t* before;
  const int64_t* after;
};

enum class Pass : int { kForward, kBackwardData, kBackwardWeights };

memory::desc layout_of(const Array& array) {
  return {memory::dims(array.shape, array.shape + array.rank),
          static_cast<memory::data_type>(array.dtype),
          memory::dims(array.strides, array.strides + array.rank)};
}

// Lets a primitive choose the layout. A missing array gives the empty descriptor.
memory::desc any_layout(const Array* array) {
  if (array == nullptr) return {};
  const memory::desc given = layout_of(*array);
  return {given.get_dims(), given.get_data_type(), memory::format_tag::any};
}

// A copy between an array's own layout and the one that a primitive chose.
struct Copy {
  memory from;
  memory to;
  dnnl::reorder reorder{from, to};
};

// A primitive with its arguments, ready to run.
struct Job {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::primitive primitive;
  std::unordered_map<int, memory> arguments;
  dnnl::primitive_desc_base choice;
  std::vector<Copy> copies_in;
  std::vector<Copy> copies_out;

  memory::desc bind(int role, const Array& array) {
    memory::desc layout = layout_of(array);
    arguments[role] = memory(layout, engine, array.data);
    return layout;
  }

  template <class Description>
  void choose(const Description& description) {
    primitive = dnnl::primitive(description.get());
    choice = description;
  }

  // Binds an array to the chosen primitive, by way of a copy if that wants another layout.
  void bind_in_chosen_layout(int role, const Array* array, bool is_result) {
    if (array == nullptr) return;
    const memory::desc chosen = choice.query_md(dnnl::query::exec_arg_md, role);
    if (bind(role, *array) == chosen) return;
    const memory own = std::exchange(arguments[role], memory(chosen, engine));
    if (is_result) {
      copies_out.push_back({arguments[role], own});
    } else {
      copies_in.push_back({own, arguments[role]});
    }
  }

  void run() {
    for (Copy& copy : copies_in) copy.reorder.execute(stream, copy.from, copy.to);
    primitive.execute(stream, arguments);
    for (Copy& copy : copies_out) copy.reorder.execute(stream, copy.from, copy.to);
    stream.wait();
  }
};

// Null if oneDNN has no implementation.
template <class Prepare>
Job* offered(const Prepare& prepare) {
  auto job = std::make_unique<Job>();
  try {
    prepare(*job);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_unimplemented) return nullptr;
    throw;
  }
  return job.release();
}

template <class Forward, class BackwardData, class BackwardWeights>
void choose_convolution(Job& job, dnnl::algorithm algorithm, Pass pass, const Taps& taps,
                        const Array* x, const Array* weight, const Array* bias, const Array* y) {
  const auto spatial = [&](const int64_t* sizes) {
    return memory::dims(sizes, sizes + x->rank - 2);
  };
  const memory::dims stride = spatial(taps.stride), gaps = spatial(taps.gaps);
  const memory::dims before = spatial(taps.before), after = spatial(taps.after);
  const memory::desc in = any_layout(x), weights = any_layout(weight), out = any_layout(y);
  const typename Forward::primitive_desc forward(job.engine, dnnl::prop_kind::forward_training,
                                                 algorithm, in, weights, any_layout(bias), out,
                                                 stride, gaps, before, after);
  if (pass == Pass::kForward) {
    job.choose(forward);
  } else if (pass == Pass::kBackwardData) {
    job.choose(typename BackwardData::primitive_desc(job.engine, algorithm, in, weights, out,
                                                     stride, gaps, before, after, forward));
  } else {
    job.choose(typename BackwardWeights::primitive_desc(job.engine, algorithm, in, weights,
                                                        any_layout(bias), out, stride, gaps, before,
                                                        after, forward));
  }
}

}  // namespace

extern "C" {

// The backward pass if there is a dy, which then has y's layout, as dx has x's.
Job* make_pooling(const Windows* windows, const Array* x, const Array* y, const Array* dy,
                  const Array* dx) {
  return offered([&](Job& job) {
    const auto spatial = [&](const int64_t* sizes) {
      return memory::dims(sizes, sizes + x->rank - 2);
    };
    const auto describe = [&]<class Primitive>(auto... leading) {
      return [&, leading...](const auto&... trailing) {
        return typename Primitive::primitive_desc(
            job.engine, leading..., spatial(windows->stride), spatial(windows->kernel),
            memory::dims(x->rank - 2, 0), spatial(windows->before), spatial(windows->after),
            trailing...);
      };
    };
    const auto algorithm = static_cast<dnnl::algorithm>(windows->algorithm);
    const auto forward = describe.template operator()<dnnl::pooling_forward>(
        dy == nullptr ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training,
        algorithm, job.bind(DNNL_ARG_SRC, *x), job.bind(DNNL_ARG_DST, *y))();
    job.choose(forward);
    if (dy == nullptr) return;
    job.arguments[DNNL_ARG_WORKSPACE] = memory(forward.workspace_desc(), job.engine);
    job.run();
    job.arguments.erase(DNNL_ARG_SRC);
    job.arguments.erase(DNNL_ARG_DST);
    job.choose(describe.template operator()<dnnl::pooling_backward>(
        algorithm, job.bind(DNNL_ARG_DIFF_SRC, *dx), job.bind(DNNL_ARG_DIFF_DST, *dy))(forward));
  });
}

Job* make_cast(const Array* x, const Array* y) {
  return offered([&](Job& job) {
    job.choose(dnnl::reorder::primitive_desc(job.engine, job.bind(DNNL_ARG_FROM, *x), job.engine,
                                             job.bind(DNNL_ARG_TO, *y)));
  });
}

Job* make_matmul(const Array* a, const Array* b, const Array* bias, const Array* y) {
  return offered([&](Job& job) {
    job.choose(dnnl::matmul::primitive_desc(
        job.engine, job.bind(DNNL_ARG_SRC, *a), job.bind(DNNL_ARG_WEIGHTS, *b),
        bias == nullptr ? memory::desc() : job.bind(DNNL_ARG_BIAS, *bias),
        job.bind(DNNL_ARG_DST, *y)));
  });
}

// In a backward pass, y is dy, and the gradients that the pass gives stand in for their inputs.
Job* make_convolution(Pass pass, const Taps* taps, const Array* x, const Array* weight,
                      const Array* bias, const Array* y) {
  return offered([&](Job& job) {
    if (taps->is_transposed != 0) {
      choose_convolution<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                         dnnl::deconvolution_backward_weights>(
          job, dnnl::algorithm::deconvolution_direct, pass, *taps, x, weight, bias, y);
    } else {
      choose_convolution<dnnl::convolution_forward, dnnl::convolution_backward_data,
                         dnnl::convolution_backward_weights>(
          job, dnnl::algorithm::convolution_direct, pass, *taps, x, weight, bias, y);
    }
    const auto bind = [&](const Array* array, Pass made_by, int as_result, int as_operand) {
      job.bind_in_chosen_layout(pass == made_by ? as_result : as_operand, array, pass == made_by);
    };
    bind(x, Pass::kBackwardData, DNNL_ARG_DIFF_SRC, DNNL_ARG_SRC);
    bind(weight, Pass::kBackwardWeights, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_WEIGHTS);
    bind(bias, Pass::kBackwardWeights, DNNL_ARG_DIFF_BIAS, DNNL_ARG_BIAS);
    bind(y, Pass::kForward, DNNL_ARG_DST, DNNL_ARG_DIFF_DST);
  });
}

void run_job(Job* job) { job->run(); }
const char* implementation_of(const Job* job) { return job->choice.impl_info_str(); }
void destroy_job(Job* job) { delete job; }
const dnnl_version_t* version() { return dnnl_version(); }
}
