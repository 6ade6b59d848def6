"""`ws.kernels.grouped_matmul`: the operator, its gradient, and the function that runs it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith import PrimFunc, T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm.gradients import Multiply, in_range, laid_out_like
from warpsmith.kernels.gemm.grouped.gather import gathered
from warpsmith.kernels.gemm.grouped.kernel import GroupedArgs, grouped_gemm
from warpsmith.kernels.gemm.grouped.tiling import MOST_ROWS_TO_GATHER, ranked_tilings
from warpsmith.kernels.gemm.operands import (
    OUT_DTYPES,
    Repack,
    choose_layout,
    declare_operand,
    declare_output,
    is_aligned_output,
    result_dtype,
)
from warpsmith.kernels.gemm.repack import unravel
from warpsmith.kernels.gemm.sm90.block_scales import check_block_scales, declare_block_scales
from warpsmith.kernels.gemm.sm90.tiling import Tiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.lang.types import Buffer, Expr
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Split, run


class GroupedConfig(NamedTuple):
    """Everything that one of `GroupedMatmul`'s functions is specialised on."""

    spec: GemmSpec
    tiling: Tiling | None  # None if an operand is empty, so that the result is zeros
    num_sms: int
    along_k: bool = False
    offsets_dtype: str = "int32"
    a_rows_dtype: str | None = None  # None if there is no such array
    repack_a: Repack | None = None
    repack_b: Repack | None = None
    gathers_first: bool = False  # A launch of its own gathers the rows.


@dataclasses.dataclass(frozen=True)
class GroupedMatmul(Op[GroupedConfig]):
    """The operator of `grouped_matmul`.

    Its operands are `a`, `b` and `offsets`, and then `a_rows`, `scale_a` and `scale_b`, each of
    which is an array or None.
    """

    name = "grouped_matmul"
    operands = (
        Operand("a", overlap="any", autocast=True),
        Operand("b", overlap="any", autocast=True),
        Operand("offsets"),
        Operand("a_rows", optional=True),
        Operand("scale_a", optional=True),
        Operand("scale_b", optional=True),
    )
    targets = ("sm_90a",)
    out_dtypes = OUT_DTYPES
    unsaved = ("outputs",)

    def infer(
        self,
        a: Shaped,
        b: Shaped,
        offsets: Shaped,
        a_rows: Shaped | None,
        scale_a: Shaped | None,
        scale_b: Shaped | None,
    ) -> tuple[ArraySpec]:
        if len(a.shape) != 2 or len(b.shape) not in (2, 3) or a.shape[1] != b.shape[-2]:
            raise ArgumentError(
                f"{self.name}: 'a' must be (rows, k), and 'b' (groups, k, n) or (k, n), "
                f"but they are {a.shape} and {b.shape}"
            )
        dtype = result_dtype(self.name, a, b)
        for name, x in ("offsets", offsets), ("a_rows", a_rows):
            if x is not None and (len(x.shape) != 1 or x.dtype not in ("int32", "int64")):
                raise ArgumentError(
                    f"{self.name}: '{name}' must be a vector of int32 or int64, "
                    f"but is {x.dtype} of shape {x.shape}"
                )
        if scale_a is not None or scale_b is not None:
            check_block_scales(self.name, a, b, scale_a, scale_b)
        if len(b.shape) == 2:
            if a_rows is not None or dtype != a.dtype:
                raise ArgumentError(
                    f"{self.name}: a 'b' of two dimensions puts the groups along k, "
                    "which goes with neither 'a_rows' nor fp8"
                )
            return (ArraySpec((offsets.shape[0], a.shape[0], b.shape[1]), dtype),)
        if offsets.shape[0] != b.shape[0]:
            raise ArgumentError(
                f"{self.name}: 'offsets' must hold the end of each of the {b.shape[0]} groups "
                f"of 'b', but has {offsets.shape[0]} elements"
            )
        return (ArraySpec(((a if a_rows is None else a_rows).shape[0], b.shape[2]), dtype),)

    def configs(
        self,
        device: DeviceInfo,
        a: ArrayInfo,
        b: ArrayInfo,
        offsets: ArrayInfo,
        a_rows: ArrayInfo | None,
        scale_a: ArrayInfo | None,
        scale_b: ArrayInfo | None,
        out: ArrayInfo,
    ) -> Iterator[GroupedConfig]:
        # TMA cannot start at any element of a contiguous dimension, so no group lies along one.
        along_k = len(b.shape) == 2
        repack_a = _repack_unless_along(a, 0 if along_k else 1, out)
        if along_k:
            b_k_major, repack_b = False, _repack_unless_along(b, 1, out)
        else:
            b_k_major, repack_b = choose_layout(b, 0, out)
        spec = GemmSpec(
            a.dtype,
            b.dtype,
            out.dtype,
            a_k_major=not along_k,
            b_k_major=b_k_major,
            c_aligned=is_aligned_output(out),
            fast_accumulation=a.itemsize == 2,
            block_scaled=scale_a is not None,
        )
        rows_dtype = None if a_rows is None else a_rows.dtype
        config = GroupedConfig(spec, None, device.num_sms, along_k, offsets.dtype, rows_dtype)
        if 0 in a.shape or 0 in b.shape:
            yield config
            return
        groups, n = offsets.shape[0], out.shape[-1]
        rows = out.shape[1] if along_k else out.shape[0] / groups
        gathers_first = a_rows is not None and rows > MOST_ROWS_TO_GATHER
        config = config._replace(repack_a=repack_a, repack_b=repack_b, gathers_first=gathers_first)
        for tiling in ranked_tilings(spec, groups, rows, n, device.num_sms):
            yield config._replace(tiling=tiling)

    def build(self, config: GroupedConfig) -> PrimFunc:
        absent = [] if config.spec.block_scaled else ["scale_a", "scale_b"]
        absent += [] if config.a_rows_dtype else ["a_rows"]
        return grouped.specialize(config=config, **dict.fromkeys(absent))

    def splits(self, a: Shaped, b: Shaped, *others: Shaped | None) -> list[Split]:
        """By the columns of every group's matrix, or along k, but not with block scales."""
        if len(b.shape) == 2 or others[2] is not None:
            return []
        return [Split({"b": 2}, (1,)), Split({"a": 1, "b": 1}, (None,))]

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        a: Any,
        b: Any,
        offsets: Any,
        a_rows: Any,
        *scales: Any,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any, ...]:
        """The gradients of `a` and `b`, which are torch tensors. There are none for fp8."""
        import torch

        if a.element_size() == 1:
            return (None,) * len(self.operands)

        def shape_of(x: Any, y: Any) -> tuple[int, ...]:
            return (*(offsets.shape if y.ndim == 2 else ()), x.shape[0], y.shape[-1])

        multiply: Multiply = functools.partial(grouped_matmul, offsets=offsets, emulate=emulate)
        grad, da, db = grads[0], None, None
        if a.dtype == torch.float16 and grad.dtype != a.dtype:
            grad, multiply = grad.float(), in_range(multiply, shape_of)
        else:
            grad = grad.to(a.dtype)
        if b.dim() == 2:
            da = multiply(b, grad.mT).mT if needed[0] else None
            db = multiply(a.mT, grad) if needed[1] else None
            return da, db, None, None, None, None
        if a_rows is not None:  # An index outside `a` names one more row, of zeros.
            rows, k = a.shape
            a_rows = a_rows.masked_fill((a_rows < 0) | (a_rows > rows), rows)
        if needed[0]:
            da = multiply(grad, b.mT)
            if a_rows is not None:
                da = da.float()
                da = da.new_zeros(rows + 1, k).index_add(0, a_rows, da)[:rows].to(a.dtype)
        if needed[1]:
            if a_rows is not None:
                a = a.new_zeros(rows + 1, k).slice_scatter(a, end=rows).index_select(0, a_rows)
            db = laid_out_like(b, multiply, a.mT, grad)
        return da, db, None, None, None, None


def _repack_unless_along(x: ArrayInfo, axis: int, out: ArrayInfo) -> Repack | None:
    """The copy, if any, after which `x` is aligned and contiguous along `axis`."""
    is_along, repack = choose_layout(x, axis, out)
    return repack if is_along else Repack(x.dtype, transposes=True)


@T.jit
def grouped(
    a: T.handle,
    b: T.handle,
    offsets: T.handle,
    a_rows: T.Optional(T.handle),
    scale_a: T.Optional(T.handle),
    scale_b: T.Optional(T.handle),
    out: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """Launches the copies that the operands need, and then the kernel."""
    if config.tiling is None:
        _clear(a, b, out, config)
    else:
        args = _declare(config, a, b, offsets, a_rows, scale_a, scale_b, out)
        grouped_gemm(args, config.tiling, config.num_sms)


def _declare(
    config: GroupedConfig,
    a: Expr,
    b: Expr,
    offsets: Expr,
    a_rows: Expr | None,
    scale_a: Expr,
    scale_b: Expr,
    out: Expr,
) -> GroupedArgs:
    spec, (groups, m, n, k) = config.spec, (T.int32() for _ in range(4))
    rows = m if a_rows is None else T.int32()
    C = declare_output(out, [groups, m, n] if config.along_k else [m, n], spec)
    A = declare_operand(a, "a", [rows, k], spec, config.repack_a)
    B = declare_operand(b, "b", [k, n] if config.along_k else [groups, k, n], spec, config.repack_b)
    ends = _strided(offsets, [groups], config.offsets_dtype)
    indices = None if a_rows is None else _strided(a_rows, [m], config.a_rows_dtype)
    scales = (
        declare_block_scales(scale_a, scale_b, rows, [groups, k, n]) if spec.block_scaled else ()
    )
    if config.gathers_first and indices is not None:
        if scales:
            scales = scales[0]._replace(X=gathered(scales[0].X, indices, 32)), scales[1]
        A, indices = gathered(A, indices, 1024), None
    return GroupedArgs(spec, A, B, C, ends, indices, scales)


def _strided(handle: Expr, shape: Sequence[Expr], dtype: str | None) -> Buffer:
    return T.match_buffer(handle, shape, dtype, strides=[T.int64() for _ in shape])


@T.inline
def _clear(a: Expr, b: Expr, out: Expr, config: GroupedConfig) -> None:
    spec, ranks = T.meta_var((config.spec, (2, 2, 3) if config.along_k else (2, 3, 2)))
    A, B, C = (
        _strided(handle, [T.int32() for _ in range(rank)], dtype)
        for handle, rank, dtype in zip((a, b, out), ranks, spec[:3], strict=True)
    )
    assert min(*A.shape, *B.shape) == 0, "this configuration is for an empty operand"
    count: T.let = math.prod(C.shape, start=T.int64(1))
    with T.launch("clear"):
        cta, thread = T.cta_id([T.ceildiv(count, 256)]), T.thread_id([256])
        index: T.let = T.int64(cta) * 256 + thread
        if index < count:
            C[tuple(unravel(index, C.shape))] = 0.0


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    out: Any = None,
    emulate: str | None = None,
    *,
    a_rows: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Any:
    """Multiplies each group of the rows of `a` by a matrix of its own, on Hopper.

    `a` is (rows, k) and `b` is (groups, k, n). `offsets[g]` is the last row of group `g` plus one,
    and is read only by the GPU. Rows after the last group give zeros. With `a_rows`, row `i` of the
    result comes from `a[a_rows[i]]`. fp8 takes block scales of shapes (rows, k / 128) and
    (groups, k / 128, n / 128).

    If `b` is (k, n), the groups divide k instead, as for the gradient of a weight. The result is
    then (groups, rows, n). The dtypes, `out` and `emulate` are as for `matmul`.
    """
    return run(GroupedMatmul, (), a, b, offsets, a_rows, scale_a, scale_b, out=out, emulate=emulate)
