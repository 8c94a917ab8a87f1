"""The ops that need no `NotReproducibleWarning`, other than those that halfulp takes.

A name covers an op's in-place and `out=` forms, and all its overloads unless it names one. A name
that this release of PyTorch lacks does no harm. tests/python/test_torch_standings.py runs these
ops under PyTorch's own settings for instruction sets and threads.
"""

import enum

from .formulas import FORMULAS


class Standing(enum.IntEnum):
    """python/bindings/torch/escapes.h has the same numbers."""

    EXACT = 0  # It gets no hook, and so costs nothing.
    EXACT_ON_CPU = 1  # For real, strided tensors.
    MADE_OF_OTHERS = 2  # On a CPU its kernel only calls other ops, which are watched in turn.
    RECOMPUTED = 3  # It has a formula.
    UNKNOWN = 4


# Each of these also has a form that ends in `_copy`.
VIEWS = """
    _conj _fw_primal _indices _make_dual _neg_view _nested_get_values _nested_view_from_buffer
    _nested_view_from_jagged _reshape_alias _sparse_broadcast_to _values alias as_strided
    ccol_indices col_indices crow_indices detach diagonal expand indices lift_fresh narrow permute
    row_indices select slice split split_with_sizes squeeze t transpose unbind unfold unsqueeze
    values view view_as_complex view_as_real
"""

FACTORIES = """
    _efficientzerotensor _new_zeros_with_same_feature_meta _sparse_compressed_tensor_with_dims
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty empty_like
    empty_permuted empty_strided eye fill from_file full full_like new_empty new_empty_strided
    new_full new_ones new_zeros ones ones_like scalar_tensor sparse_compressed_tensor
    sparse_coo_tensor tril_indices triu_indices zero zeros zeros_like
"""

# They move elements, change their signs or convert them.
COPIES = """
    _chunk_cat _conj_physical _copy_from _copy_from_and_resize _foreach_clone _foreach_copy
    _foreach_zero _lazy_clone _nested_from_padded _nested_from_padded_tensor
    _nested_tensor_from_mask _nested_tensor_from_tensor_list _pack_padded_sequence _pin_memory
    _reshape_copy _stack _to_copy _to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc
    _to_sparse_csr _unsafe_index _unsafe_view as_strided_scatter block_diag cat channel_shuffle
    clone complex conj_physical constant_pad_nd copy copysign diag_embed diagonal_backward
    diagonal_scatter embedding flip gather im2col index index_copy index_fill index_select lift
    masked_fill masked_scatter masked_scatter_backward masked_select max_unpool2d max_unpool3d
    native_channel_shuffle neg pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d repeat replication_pad1d replication_pad2d replication_pad3d roll rot90
    scatter.src scatter.value select_backward select_scatter slice_backward slice_inverse
    slice_scatter stack take to_mkldnn to_padded_tensor tril triu unsafe_split
    unsafe_split_with_sizes where
"""

COMPARISONS = """
    _is_all_true _is_any_true all any bucketize count_nonzero eq equal ge gt isin isinf isnan
    isneginf isposinf le logical_and logical_not logical_or logical_xor lt ne nonzero nonzero_static
    relu searchsorted signbit threshold_backward
"""

# They compute no floating number.
BOOKKEEPING = """
    __ilshift__ __irshift__ __lshift__ __rshift__ _assert_async _assert_scalar
    _assert_tensor_metadata _coalesced _dimI _dimV _functional_assert_async _fused_sdp_choice
    _has_same_storage_numel _linalg_check_errors _local_scalar_dense _nested_get_jagged_dummy
    _nested_get_lengths _nested_get_max_seqlen _nested_get_min_seqlen _nested_get_offsets
    _nested_get_ragged_idx _nested_tensor_from_mask_left_aligned _nested_tensor_size
    _nested_tensor_storage_offsets _nested_tensor_strides _nnz _resize_output bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor dense_dim is_coalesced
    is_pinned is_same_size is_set_to record_stream repeat_interleave resize resize_as set
    shallow_copy_data sparse_dim
"""

# Collectives that only move data, and namespaces whose ops call aten's or compute nothing.
ELSEWHERE = """
    c10d::_allgather_base c10d::allgather c10d::allgather_coalesced
    c10d::allgather_into_tensor_coalesced c10d::alltoall c10d::alltoall_base c10d::barrier
    c10d::broadcast c10d::gather c10d::monitored_barrier c10d::recv c10d::recv_any_source
    c10d::scatter c10d::send _c10d_functional::_wrap_tensor_autograd
    _c10d_functional::all_gather_into_tensor _c10d_functional::all_to_all_single
    _c10d_functional::broadcast _c10d_functional::wait_tensor fsdp:: halfulp:: prims:: profiler::
    streams::
"""

# Each element comes from comparisons and IEEE operations in a fixed order, which cannot fuse.
ARITHMETIC = """
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _embedding_bag_backward
    _prelu_kernel _prelu_kernel_backward abs bincount ceil clamp clamp_max clamp_min cumprod
    div.Scalar div.Tensor div.out floor frac frexp hardshrink hardshrink_backward hardsigmoid
    hardsigmoid_backward hardswish hardtanh hardtanh_backward heaviside histc
    leaky_relu leaky_relu_backward mul nan_to_num native_dropout_backward nextafter reciprocal round
    sgn sign softshrink softshrink_backward threshold trunc
"""

# They pick elements, and break ties by position.
SELECTIONS = """
    _cummax_helper _cummin_helper _unique _unique2 adaptive_max_pool2d adaptive_max_pool3d argmax
    argmin cummax cummin max.dim max.dim_max max_pool2d_with_indices max_pool3d_with_indices median
    min.dim min.dim_min mode nanmedian unique_consecutive unique_dim unique_dim_consecutive
"""

# They take their numbers from the generator one by one.
DRAWS = "bernoulli multinomial random randperm"

COMPOSITES = """
    _grouped_mm _trilinear _unsafe_index_put _unsafe_masked_index
    _unsafe_masked_index_put_accumulate affine_grid_generator allclose arange bartlett_window
    binary_cross_entropy_with_logits blackman_window conv_tbc deg2rad dist fft_fftfreq
    fft_rfftfreq hamming_window hann_window linspace logcumsumexp logspace rad2deg rand rand_like
    randint randint_like rrelu_with_noise_backward soft_margin_loss soft_margin_loss_backward
"""

# Each of these `_foreach_` ops is a loop over a single op.
LOOPS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1
    floor frac lerp lgamma log log10 log1p log2 max maximum minimum mm mul neg norm pow powsum
    reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""


def standings() -> dict[str, Standing]:
    views = [it + ending for it in VIEWS.split() for ending in ("", "_copy")]
    exact = " ".join([FACTORIES, COPIES, COMPARISONS, BOOKKEEPING, ELSEWHERE])
    lists = {
        Standing.EXACT: [*views, *exact.split()],
        Standing.EXACT_ON_CPU: " ".join([ARITHMETIC, SELECTIONS, DRAWS]).split(),
        Standing.MADE_OF_OTHERS: [*COMPOSITES.split(), *(f"_foreach_{it}" for it in LOOPS.split())],
        Standing.RECOMPUTED: [*FORMULAS, "polar"],
    }
    return {
        name if "::" in name else f"aten::{name}": standing
        for standing, names in lists.items()
        for name in names
    }
