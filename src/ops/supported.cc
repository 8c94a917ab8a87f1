#include <vector>

#include "halfulp/runtime.h"
#include "ops/attention/kernels.h"
#include "ops/cast/kernels.h"
#include "ops/conv/kernels.h"
#include "ops/dropout/kernels.h"
#include "ops/eye/kernels.h"
#include "ops/frame/kernels.h"
#include "ops/indexed/kernels.h"
#include "ops/interpolate/kernels.h"
#include "ops/isclose/kernels.h"
#include "ops/masked_select/kernels.h"
#include "ops/matmul/kernels.h"
#include "ops/norm/kernels.h"
#include "ops/pad/kernels.h"
#include "ops/pointwise/kernels.h"
#include "ops/pool/kernels.h"
#include "ops/reduce/kernels.h"
#include "ops/softmax/kernels.h"
#include "ops/update/kernels.h"

namespace halfulp {

std::vector<SupportedKernel> supported_kernels() {
  std::vector<SupportedKernel> all;
  const auto list = [&](const char* op, const auto& table) {
    for (const auto& kernel : table) {
      for (int i = 0; i < kDTypeCount; ++i) {
        const auto dtype = static_cast<DType>(i);
        if (kernel.takes(dtype)) all.push_back({op, kernel.device, dtype});
      }
    }
  };
  list("avg_pool", kAvgPool);
  list("avg_pool_backward", kAvgPoolBackward);
  list("max_pool", kMaxPool);
  list("max_pool_backward", kMaxPoolBackward);
  for (const char* op : {"layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm",
                         "frozen_norm", "weight_norm"}) {
    list(op, kNorm);
  }
  for (const char* op :
       {"layer_norm_backward", "rms_norm_backward", "group_norm_backward", "instance_norm_backward",
        "batch_norm_backward", "frozen_norm_backward", "weight_norm_backward"}) {
    list(op, kNormBackward);
  }
  list("pad", kPad);
  list("pad_backward", kPadBackward);
  list("interpolate", kInterpolate);
  list("interpolate_backward", kInterpolateBackward);
  for (const char* op : {"dropout", "dropout_backward"}) list(op, kDropout);
  list("frame", kFrame);
  list("frame_backward", kFrameBackward);
  list("lgamma", kLgamma);
  list("lgamma_backward", kLgammaBackward);
#define HALFULP_BOTH(name, Formula) #name, #name "_backward",
  for (const char* op : {HALFULP_SIMPLE_FUNCTIONS(HALFULP_BOTH) "gelu", "gelu_backward", "softplus",
                         "softplus_backward", "elu", "elu_backward", "glu", "glu_backward", "pow",
                         "pow_backward_x", "pow_backward_exponent"}) {
    list(op, kPointwise);
  }
  list("masked_select", kMaskedSelect);
  list("masked_select_backward", kMaskedSelectBackward);
  list("isclose", kIsClose);
  list("allclose", kAllClose);
  list("eye", kEye);
  list("cast", kCast);
  for (const char* op : {"sum", "mean", "var", "std", "vector_norm", "logsumexp", "cumsum"}) {
    list(op, kReduce);
  }
  for (const char* op : {"sum_backward", "mean_backward", "var_backward", "std_backward",
                         "vector_norm_backward", "logsumexp_backward", "cumsum_backward"}) {
    list(op, kReduceBackward);
  }
  for (const char* op : {"softmax", "softmax_backward", "log_softmax", "log_softmax_backward",
                         "cross_entropy", "cross_entropy_backward_x",
                         "cross_entropy_backward_target", "cross_entropy_backward_weight",
                         "nll_loss", "nll_loss_backward_x", "nll_loss_backward_weight"}) {
    list(op, kScores);
  }
  for (const char* op : {"mse_loss", "mse_loss_backward_x", "mse_loss_backward_target"}) {
    list(op, kSquaredError);
  }
  for (const char* op : {"matmul", "matmul_backward_a", "matmul_backward_b", "linear",
                         "linear_backward_x", "linear_backward_weight", "linear_backward_bias",
                         "addmm", "addmm_backward_x", "addmm_backward_a", "addmm_backward_b"}) {
    list(op, kMatmul);
  }
  for (const char* op : {"conv", "conv_backward_x", "conv_backward_weight"}) list(op, kConv);
  list("conv_backward_bias", kConvBackwardBias);
  for (const char* op : {"add", "add_backward_x", "add_backward_other", "sub", "sub_backward_other",
                         "lerp", "lerp_backward_x", "lerp_backward_end", "lerp_backward_weight",
                         "addcmul", "addcmul_backward_factor", "addcdiv",
                         "addcdiv_backward_tensor1", "addcdiv_backward_tensor2"}) {
    list(op, kUpdate);
  }
  for (const char* op : {"arange", "linspace"}) list(op, kRamp);
  for (const char* op : {"embedding", "index_add_backward_source", "scatter_add_backward_src"}) {
    list(op, kPickItems);
  }
  for (const char* op :
       {"embedding_backward", "index_add", "index_add_backward_x", "scatter_add"}) {
    list(op, kAddItems);
  }
  list("scaled_dot_product_attention", kAttention);
  list("scaled_dot_product_attention_backward", kAttention);
  return all;
}

}  // namespace halfulp
