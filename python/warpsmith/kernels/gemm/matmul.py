"""`ws.kernels.matmul`: the operator, and the function that runs it."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith import PrimFunc, T
from warpsmith.errors import ArgumentError
from warpsmith.kernels.gemm import sm80
from warpsmith.kernels.gemm.args import GemmArgs
from warpsmith.kernels.gemm.batches import Ranks, Role, even_steps, result_shape
from warpsmith.kernels.gemm.fusion import (
    FusionSpec,
    check_bias,
    check_scale,
    declare_fusion,
)
from warpsmith.kernels.gemm.gradients import Multiply, in_range, product_gradients
from warpsmith.kernels.gemm.operands import (
    FLOAT8,
    OUT_DTYPES,
    Repack,
    choose_layout,
    declare_matrices,
    is_aligned_output,
    result_dtype,
)
from warpsmith.kernels.gemm.sharding import product_splits
from warpsmith.kernels.gemm.sm90 import heuristic as sm90_heuristic, tiling as sm90
from warpsmith.kernels.gemm.sm90.block_scales import (
    check_block_scales,
    declare_block_scales,
    is_block_scaled,
    is_one_strided_block,
)
from warpsmith.kernels.gemm.sm90.kernel import sm90_gemm
from warpsmith.kernels.gemm.sm100 import tiling as sm100
from warpsmith.kernels.gemm.sm100.kernel import sm100_gemm
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.ops import (
    ArrayInfo,
    ArraySpec,
    DeviceInfo,
    Op,
    Operand,
    Shaped,
    Split,
    Traced,
    run,
    trace,
)

Tiling = sm80.Tiling | sm90.Tiling | sm100.Tiling


class MatmulConfig(NamedTuple):
    """Everything that one of `Matmul`'s functions is specialised on."""

    spec: GemmSpec
    tiling: Tiling  # Its type says which kernel runs.
    num_sms: int
    repack_a: Repack | None = None
    repack_b: Repack | None = None
    ranks: Ranks = Ranks()
    fusion: FusionSpec = FusionSpec()


@dataclasses.dataclass(frozen=True)
class Matmul(Op[MatmulConfig]):
    """The operator of `matmul`, on `a`, `b`, `alpha`, `scale_a`, `scale_b` and `bias`.

    `alpha` is a number that multiplies the product, and the last three are arrays or None.
    """

    fast_accumulation: bool = False
    epilogue: Traced | None = None
    batch_invariant: bool = False

    name = "matmul"
    operands = (
        Operand("a", overlap="any", autocast=True),
        Operand("b", overlap="any", autocast=True),
        Operand("alpha", number=True),
        Operand("scale_a", optional=True),
        Operand("scale_b", optional=True),
        Operand("bias", optional=True, autocast=True),
    )
    out_dtypes = OUT_DTYPES
    unsaved = ("outputs",)

    def infer(
        self,
        a: Shaped,
        b: Shaped,
        alpha: float,
        scale_a: Shaped | None,
        scale_b: Shaped | None,
        bias: Shaped | None,
    ) -> tuple[ArraySpec]:
        shape = result_shape(a.shape, b.shape)
        dtype = result_dtype(self.name, a, b)
        m, n = a.shape[-2] if len(a.shape) > 1 else 1, b.shape[-1] if len(b.shape) > 1 else 1
        batch = shape[: Ranks(len(a.shape), len(b.shape)).batch]
        if is_block_scaled(a, b, scale_a, scale_b):
            check_block_scales(self.name, a, b, scale_a, scale_b)
        else:
            for name, scale, each in ("scale_a", scale_a, (m, 1)), ("scale_b", scale_b, (1, n)):
                if scale is not None:
                    check_scale(name, scale, batch, each)
        if bias is not None:
            check_bias(bias, n)
        return (ArraySpec(shape, dtype),)

    def configs(
        self,
        device: DeviceInfo,
        a: ArrayInfo,
        b: ArrayInfo,
        alpha: float,
        scale_a: ArrayInfo | None,
        scale_b: ArrayInfo | None,
        bias: ArrayInfo | None,
        out: ArrayInfo,
    ) -> Iterator[MatmulConfig]:
        block_scaled = is_block_scaled(a, b, scale_a, scale_b) or is_one_strided_block(
            a, b, scale_a, scale_b
        )
        ranks = _ranks(a, b, scale_a, scale_b, out)
        if ranks != _MATRICES:
            a, b, out = _view(ranks, "a", a), _view(ranks, "b", b), _view(ranks, "out", out)
        (*batch, m, n), k, (arch, num_sms) = out.shape, a.shape[-1], device
        count = math.prod(batch)
        # Only the mma.sync kernel can write the zeros of an empty K.
        uses_mma_sync = k == 0 or (arch != "sm_90a" and arch not in sm100.TARGETS)
        is_float8, fast = a.dtype in FLOAT8, self.fast_accumulation
        if block_scaled:
            if arch != "sm_90a":
                raise ArgumentError(f"matmul: block scales need sm_90a, not {arch}")
            fast, scale_a, scale_b = False, None, None  # They are not the epilogue's to apply.
        # float16 holds every fp8 value. Widening gives mma.sync its float32 accumulation, and is
        # the only way on GPUs before sm_89.
        widen = is_float8 and uses_mma_sync and not (fast and device.capability >= 89)
        a_k_major, repack_a = choose_layout(a, 1, out, widen)
        b_k_major, repack_b = choose_layout(b, 0, out, widen)
        spec = GemmSpec(
            "float16" if widen else a.dtype,
            "float16" if widen else b.dtype,
            out.dtype,
            a_k_major,
            b_k_major,
            c_aligned=is_aligned_output(out),
            scaled=bool(alpha != 1) or scale_a is not None or scale_b is not None,
            fast_accumulation=fast or widen or not is_float8,
            block_scaled=block_scaled,
        )
        tilings: Iterable[Tiling]
        if uses_mma_sync:
            tilings = sm80.ranked_tilings(m, n, ceildiv(num_sms, count))
        elif arch == "sm_90a":
            may_split_k = not self.batch_invariant
            tilings = sm90_heuristic.ranked_tilings(spec, out.shape, k, num_sms, may_split_k)
        else:
            tilings = sm100.ranked_tilings(m, n, ceildiv(num_sms, count))
        fusion = FusionSpec.of(scale_a, scale_b, bias, self.epilogue)
        for tiling in tilings:
            yield MatmulConfig(spec, tiling, num_sms, repack_a, repack_b, ranks, fusion)

    def build(self, config: MatmulConfig) -> PrimFunc:
        present = ("scale_a", "scale_b") if config.spec.block_scaled else ()
        absent = {name: None for name in config.fusion.absent if name not in present}
        return gemm.specialize(config=config, **absent)

    def splits(self, a: Shaped, b: Shaped, alpha: float, *others: Any) -> Iterable[Split]:
        """By batches, rows or columns, or along k, but not with block scales."""
        if is_block_scaled(a, b, *others[:2]):
            return ()
        given = zip(("a", "b", "scale_a", "scale_b", "bias"), (a, b, *others), strict=True)
        return product_splits({name: x for name, x in given if x is not None}, self.epilogue)

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        a: Any,
        b: Any,
        alpha: float,
        scale_a: Any,
        scale_b: Any,
        bias: Any,
        *,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any, ...]:
        """The gradients of `a`, `b` and `bias`. With fp8 or arrays of scales, only that of `bias`.

        An epilogue's derivative comes from computing the product again.
        """
        import torch

        grad, grad_a, grad_b, grad_bias = grads[0], None, None, None
        # float16 may hold neither a wider gradient nor a derivative, though it holds the answer.
        is_wide = a.dtype == torch.float16 and (self.epilogue is not None or grad.dtype != a.dtype)
        grad = grad.float() if is_wide else grad
        if self.epilogue is not None:
            options = self.fast_accumulation, self.epilogue.derivative(), self.batch_invariant
            operands = a, b, alpha, scale_a, scale_b, bias
            slopes = grad.new_empty(grad.shape) if is_wide else None
            grad = grad * run(Matmul, options, *operands, out=slopes, emulate=emulate)
        if needed[5]:
            columns = grad.unsqueeze(-1) if b.ndim == 1 else grad
            grad_bias = (
                columns[None]
                .flatten(0, -2)
                .sum(0, dtype=torch.float32)
                .to(bias.dtype)
                .view_as(bias)
            )
        if a.element_size() == 2 and scale_a is None and scale_b is None:
            multiply: Multiply = functools.partial(
                matmul, emulate=emulate, scale_a=alpha, batch_invariant=self.batch_invariant
            )
            if is_wide:
                multiply = in_range(multiply, lambda x, y: result_shape(x.shape, y.shape))
            else:
                grad = grad.to(a.dtype)
            grad_a, grad_b = product_gradients(multiply, grad, a, b, *needed[:2])
        return grad_a, grad_b, None, None, None, grad_bias


_MATRICES = Ranks()


def _ranks(
    a: ArrayInfo, b: ArrayInfo, scale_a: Shaped | None, scale_b: Shaped | None, out: ArrayInfo
) -> Ranks:
    """A batch that shares its `b` is folded into one GEMM, if its rows and scales allow that."""
    ranks, rows = Ranks(len(a.shape), len(b.shape)), len(a.shape) - 1
    if ranks.a <= 2 or ranks.b > 2:
        return ranks
    count = math.prod(a.shape[:rows])
    folds = count < 2**31 and all(
        all(even_steps(x.shape[:rows], x.strides[:rows])) for x in (a, out)
    )
    folds &= scale_a is None or math.prod(scale_a.shape) in (1, count)
    folds &= scale_b is None or math.prod(scale_b.shape[:-1]) == 1
    return ranks._replace(folds=folds)


def _view(ranks: Ranks, role: Role, x: ArrayInfo) -> ArrayInfo:
    shape, strides = ranks.view(role, x.shape, x.strides)
    return x._replace(shape=shape, strides=strides)


@T.jit
def gemm(
    a: T.handle,
    b: T.handle,
    alpha: T.float32,
    scale_a: T.Optional(T.handle),
    scale_b: T.Optional(T.handle),
    bias: T.Optional(T.handle),
    out: T.handle,
    *,
    config: T.constexpr,
) -> None:
    """Launches the copies that the operands need, and then the kernel of the tiling."""
    spec, tiling = config.spec, config.tiling
    assert spec.scaled or alpha == 1, "this configuration does not scale"
    A, B, C, batches, period = T.meta_var(
        declare_matrices(a, b, out, spec, config.repack_a, config.repack_b, config.ranks)
    )
    factor = T.meta_var(alpha if spec.scaled else None)
    fusion = declare_fusion(config.fusion, C, period, factor, scale_a, scale_b, bias)
    blocks = (
        declare_block_scales(scale_a, scale_b, C.shape[0], B.shape) if spec.block_scaled else ()
    )
    args = GemmArgs(spec, A, B, C, fusion, batches, blocks)
    if isinstance(tiling, sm90.Tiling):
        sm90_gemm(args, tiling, config.num_sms)
    elif isinstance(tiling, sm100.Tiling):
        sm100_gemm(args, tiling, config.num_sms)
    else:
        sm80.sm80_gemm(args, tiling)


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale_a: Any = 1.0,
    scale_b: Any = 1.0,
    bias: Any = None,
    epilogue: Callable[..., Any] | Traced | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """`epilogue((scale_a * a) @ (scale_b * b) + bias, i, j)`, in float32, for any strides.

    `a` and `b` are both bfloat16, both float16, or each float8_e4m3fn or float8_e5m2. Their leading
    dimensions broadcast as in `torch.matmul`. The result goes to `out`, of bfloat16, float16 or
    float32, or to a new array of `a`'s framework and type (bfloat16 for fp8).

    A scale is a number, or a float32 array with one value, or one for each row of `a` or column of
    `b`. On Hopper, fp8 matrices also take block scales, of (m, k / 128) and (k / 128, n / 128).
    `bias` has a value for each column. `epilogue` gets each element with its row and column, and
    may read tensors that it closes over. `fast_accumulation` leaves fp8 accumulators in the tensor
    cores, which keep fewer bits. With `batch_invariant`, a row's bits do not depend on how many
    rows there are. With `emulate`, such as "sm_90a", NumPy arrays go through the emulator.
    """
    options = call_options(fast_accumulation, epilogue, batch_invariant)
    scales = call_scales(scale_a, scale_b)
    return run(Matmul, options, a, b, *scales, bias, out=out, emulate=emulate)


def call_options(
    fast_accumulation: bool, epilogue: Callable[..., Any] | Traced | None, batch_invariant: bool
) -> tuple[bool, Traced | None, bool]:
    """The fields of `Matmul`, from these arguments of `matmul`."""
    traced = None if epilogue is None else trace(epilogue, "epilogue", "x, i, j")
    return bool(fast_accumulation), traced, bool(batch_invariant)


def call_scales(scale_a: Any, scale_b: Any) -> tuple[float, Any, Any]:
    """The operands `alpha`, `scale_a` and `scale_b`: numbers go into the first."""
    alpha = 1.0
    # Naming float first spares the usual call the slow check of an abstract class.
    if isinstance(scale_a, (float, numbers.Real)):
        alpha, scale_a = float(scale_a), None
    if isinstance(scale_b, (float, numbers.Real)):
        alpha, scale_b = alpha * float(scale_b), None
    return alpha, scale_a, scale_b
