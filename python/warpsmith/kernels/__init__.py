"""Tuned kernels, written in the language itself: to call, to read and to copy.

Each function runs the operator of the same name, which is a `ws.ops.Op`.
"""

from warpsmith.kernels.attention.backward.op import (
    AttentionBackward,
    VarlenAttentionBackward,
    attention_backward,
    varlen_attention_backward,
)
from warpsmith.kernels.attention.op import Attention, VarlenAttention, attention, varlen_attention
from warpsmith.kernels.attention.paged import PagedAttention, paged_attention
from warpsmith.kernels.gemm.block_scaled import BlockScaledMatmul, block_scaled_matmul
from warpsmith.kernels.gemm.grouped.op import GroupedMatmul, grouped_matmul
from warpsmith.kernels.gemm.matmul import Matmul, matmul
from warpsmith.kernels.gemm.precompile import precompile
from warpsmith.kernels.rows.rms_norm import RmsNorm, rms_norm
from warpsmith.kernels.rows.rms_norm_backward import RmsNormBackward, rms_norm_backward
from warpsmith.kernels.rows.softmax import Softmax, softmax
from warpsmith.kernels.rows.softmax_backward import SoftmaxBackward, softmax_backward
from warpsmith.kernels.rows.transpose import Transpose, transpose

__all__ = [
    "Attention",
    "AttentionBackward",
    "BlockScaledMatmul",
    "GroupedMatmul",
    "Matmul",
    "PagedAttention",
    "RmsNorm",
    "RmsNormBackward",
    "Softmax",
    "SoftmaxBackward",
    "Transpose",
    "VarlenAttention",
    "VarlenAttentionBackward",
    "attention",
    "attention_backward",
    "block_scaled_matmul",
    "grouped_matmul",
    "matmul",
    "paged_attention",
    "precompile",
    "rms_norm",
    "rms_norm_backward",
    "softmax",
    "softmax_backward",
    "transpose",
    "varlen_attention",
    "varlen_attention_backward",
]
