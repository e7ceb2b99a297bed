"""Operators that give the same bits on a CPU and a GPU, because they round nothing, or only once.

A name covers all its overloads, and its in-place form.
"""

from __future__ import annotations

_STORAGE = """
    _efficientzerotensor _local_scalar_dense _reshape_alias as_strided empty empty_strided from_file
    is_set_to resize set unfold view view_as_complex view_as_real _assert_async _make_dep_token
    _functional_assert_async _fused_sdp_choice
"""
_COPIES = """
    _foreach_copy _foreach_zero
    _stack cat channel_shuffle complex conj_physical eye fill flip gather im2col index
    index_fill index_select masked_fill masked_scatter masked_select narrow_copy pixel_shuffle
    pixel_unshuffle native_channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d
    repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll take tril triu
    tril_indices triu_indices where zero upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""
_COMPARISONS = """
    all any bucketize count_nonzero eq equal ge gt isin isnan isneginf isposinf le lt ne nonzero
    nonzero_static searchsorted signbit argmax argmin amax amin aminmax max min histc _unique2
    unique_consecutive max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d
"""
_INTEGERS = """
    __ilshift__ __irshift__ __lshift__ __rshift__ bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor gcd lcm logical_and logical_not logical_or
    logical_xor
"""
_UNROUNDED = "abs ceil copysign floor nan_to_num neg sign trunc"
_ONE_PRODUCT = "_amp_foreach_non_finite_check_and_unscale _amp_update_scale"
_NAMES = frozenset(
    f"{_STORAGE} {_COPIES} {_COMPARISONS} {_INTEGERS} {_UNROUNDED} {_ONE_PRODUCT}".split()
)
# The other overloads of these do arithmetic.
_OVERLOADS = frozenset(
    (
        *("round", "round_", "round.out"),
        *("scatter.value", "scatter_.value", "scatter.value_out"),
    )
)


def is_exact_anywhere(overload: str) -> bool:
    """`overload` is a name such as "eq.Tensor", without its namespace."""
    name = overload.partition(".")[0]
    return overload in _OVERLOADS or name in _NAMES or name.removesuffix("_") in _NAMES
