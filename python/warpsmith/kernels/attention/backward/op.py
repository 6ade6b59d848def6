"""`ws.kernels.attention_backward` and its packed form: the operators, and their functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from warpsmith import PrimFunc
from warpsmith.errors import ArgumentError
from warpsmith.kernels.attention import checks
from warpsmith.kernels.attention.backward.config import BackwardConfig, count_splits, tiling_for
from warpsmith.kernels.attention.backward.kernel import sm90_attention_backward
from warpsmith.kernels.attention.checks import Window
from warpsmith.kernels.attention.variant import Causal, Variant, traced_mods
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Traced, run

_ARRAY_OPERANDS = (
    *map(Operand, ("grad", "q", "k", "v", "out", "lse")),
    Operand("grad_lse", optional=True),
)


@dataclasses.dataclass(frozen=True)
class AttentionBackward(Op[BackwardConfig]):
    """The operator of `attention_backward`.

    Its operands are `grad`, `q`, `k`, `v`, `out`, `lse` and `grad_lse`, which may be None. Then
    come those that follow `v` in `Attention`.
    """

    causal: Causal = False
    score_mod: Traced | None = None
    mask_mod: Traced | None = None
    deterministic: bool = False

    name = "attention_backward"
    operands = (*_ARRAY_OPERANDS, *checks.NUMBER_OPERANDS, Operand("kv_lengths", optional=True))
    targets = ("sm_90a",)
    packed = False

    def infer(
        self, grad: Shaped, q: Shaped, k: Shaped, v: Shaped, out: Shaped, *rest: Any
    ) -> tuple[ArraySpec, ...]:
        (lse, grad_lse), numbers, lengths = rest[:2], rest[2:6], rest[6:]
        checks.check_qkv(self.name, q, k, v, self.packed)
        checks.check_numbers(self.name, *numbers)
        if self.packed:
            checks.check_cu_seqlens(self.name, *lengths)
        else:
            checks.check_kv_lengths(self.name, lengths[0], q.shape[0])
        like_q = ArraySpec(q.shape, q.dtype)
        like_lse = ArraySpec((q.shape[1], q.shape[0]) if self.packed else q.shape[:3], "float32")
        self._check_like(like_q, grad=grad, out=out)
        self._check_like(like_lse, lse=lse, grad_lse=grad_lse)
        return like_q, ArraySpec(k.shape, k.dtype), ArraySpec(v.shape, v.dtype)

    def configs(
        self,
        device: DeviceInfo,
        grad: ArrayInfo,
        q: ArrayInfo,
        k: ArrayInfo,
        v: ArrayInfo,
        out: ArrayInfo,
        *rest: Any,
    ) -> Iterator[BackwardConfig]:
        _, grad_lse, _, softcap, left, right, lengths, *_, dq, dk, dv = rest
        checks.check_rows(self.name, grad=grad, q=q, k=k, v=v, out=out, dq=dq, dk=dk, dv=dv)
        variant = Variant(
            bool(self.causal) if self.packed else self.causal,
            softcap=softcap is not None,
            window_left=left is not None,
            window_right=right is not None,
            kv_lengths=lengths is not None and not self.packed,
            packed=self.packed,
            score_mod=self.score_mod,
            mask_mod=self.mask_mod,
            lse=True,
        )
        head_dim = q.shape[-1]
        config = BackwardConfig(
            variant,
            q.dtype,
            head_dim,
            tiling_for(head_dim),
            device.num_sms,
            self.deterministic,
            has_grad_lse=grad_lse is not None,
            is_empty=0 in q.shape or 0 in k.shape,
        )
        shapes = [(1, x.shape[1], x.shape[0]) if self.packed else x.shape for x in (q, k)]
        yield config._replace(splits_queries=int(count_splits(config, *shapes)) > 1)

    def build(self, config: BackwardConfig) -> PrimFunc:
        absent = config.variant.absent() | ({} if config.has_grad_lse else {"grad_lse": None})
        return sm90_attention_backward.specialize(config=config, **absent)

    def _check_like(self, spec: ArraySpec, **arrays: Shaped | None) -> None:
        for label, x in arrays.items():
            if x is not None and (x.shape != spec.shape or x.dtype != spec.dtype):
                raise ArgumentError(
                    f"{self.name}: '{label}' must be {spec.dtype} of shape {spec.shape}, "
                    f"but is {x.dtype} of shape {x.shape}"
                )


class VarlenAttentionBackward(AttentionBackward):
    """The operator of `varlen_attention_backward`.

    Its operands are those of `AttentionBackward`, with `cu_seqlens_q` and `cu_seqlens_k` in the
    place of `kv_lengths`.
    """

    name = "varlen_attention_backward"
    operands = (*AttentionBackward.operands[:-1], Operand("cu_seqlens_q"), Operand("cu_seqlens_k"))
    packed = True


def attention_backward(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    causal: Causal = False,
    emulate: str | None = None,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    kv_lengths: Any = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    grad_lse: Any = None,
    deterministic: bool = False,
) -> Any:
    """The gradients `(dq, dk, dv)` of `attention`, on sm_90a, given the gradient of its result.

    `out` and `lse` are what `attention(..., return_lse=True)` returned, and the options must be
    those of that call. `grad_lse` is the gradient of `lse`, if that was used too. Hidden keys, and
    queries that see no key, get zeros. The bits of dk and dv are the same in every run; with
    `deterministic`, so are those of dq.
    """
    name = AttentionBackward.name
    mods = traced_mods(score_mod, mask_mod)
    options = checks.checked_causal(name, causal), *mods, bool(deterministic)
    numbers = checks.number_operands(name, scale, softcap, window)
    operands = grad, q, k, v, out, lse, grad_lse, *numbers, kv_lengths
    return run(AttentionBackward, options, *operands, emulate=emulate)


def varlen_attention_backward(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    *,
    causal: Causal = False,
    emulate: str | None = None,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    grad_lse: Any = None,
    deterministic: bool = False,
) -> Any:
    """`attention_backward` for `varlen_attention`. Tokens outside every sequence get zeros."""
    name = VarlenAttentionBackward.name
    mods = traced_mods(score_mod, mask_mod)
    options = checks.checked_causal(name, causal), *mods, bool(deterministic)
    numbers = checks.number_operands(name, scale, softcap, window)
    operands = grad, q, k, v, out, lse, grad_lse, *numbers, cu_seqlens_q, cu_seqlens_k
    return run(VarlenAttentionBackward, options, *operands, emulate=emulate)
