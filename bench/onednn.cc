// oneDNN's pooling and casts behind a C interface, for bench/onednn.py.

#include <cstdint>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

namespace {

using dnnl::memory;

// These two have twins in onednn.py.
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

// A primitive with its arguments, ready to run.
struct Job {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::primitive primitive;
  std::unordered_map<int, memory> arguments;
  dnnl::primitive_desc_base choice;

  memory::desc bind(int role, const Array& array) {
    memory::desc layout(memory::dims(array.shape, array.shape + array.rank),
                        static_cast<memory::data_type>(array.dtype),
                        memory::dims(array.strides, array.strides + array.rank));
    arguments[role] = memory(layout, engine, array.data);
    return layout;
  }

  template <class Description>
  void choose(const Description& description) {
    primitive = dnnl::primitive(description.get());
    choice = description;
  }

  void run() {
    primitive.execute(stream, arguments);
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

}  // namespace

extern "C" {

// The backward pass if there is a dy, which then has y's layout, as dx has x's.
Job* make_pooling(const Windows* windows, const Array* x, const Array* y, const Array* dy,
                  const Array* dx) {
  return offered([&](Job& job) {
    const auto spatial = [&](const int64_t* sizes) {
      return memory::dims(sizes, sizes + x->rank - 2);
    };
    const auto describe = [&]<class Pass>(auto... leading) {
      return [&, leading...](auto... trailing) {
        return typename Pass::primitive_desc(job.engine, leading..., spatial(windows->stride),
                                             spatial(windows->kernel), memory::dims(x->rank - 2, 0),
                                             spatial(windows->before), spatial(windows->after),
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

void run_job(Job* job) { job->run(); }
const char* implementation_of(const Job* job) { return job->choice.impl_info_str(); }
void destroy_job(Job* job) { delete job; }
const dnnl_version_t* version() { return dnnl_version(); }
}
