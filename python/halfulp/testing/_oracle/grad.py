"""The exact gradients, under the names that `halfulp.grad` gives them."""

from . import framing, gamma, padding, pooling, select

max_pool1d, max_pool2d, max_pool3d = map(pooling.max_pool_grad, pooling.CHANNELS_FIRST)
avg_pool1d, avg_pool2d, avg_pool3d = map(pooling.avg_pool_grad, pooling.CHANNELS_FIRST)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(
    pooling.adaptive_max_pool_grad, pooling.CHANNELS_FIRST
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(
    pooling.adaptive_avg_pool_grad, pooling.CHANNELS_FIRST
)
pad = padding.pad_grad
frame = framing.frame_grad
lgamma = gamma.lgamma_grad
masked_select = select.masked_select_grad
