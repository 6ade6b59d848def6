"""`ws.kernels.attention` and `varlen_attention`: the operators, and the functions that run them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

from warpsmith import PrimFunc
from warpsmith.errors import ArgumentError
from warpsmith.kernels.attention import checks
from warpsmith.kernels.attention.backward.op import AttentionBackward, VarlenAttentionBackward
from warpsmith.kernels.attention.checks import Window
from warpsmith.kernels.attention.sm80.heuristic import has_few_queries, sm80_config
from warpsmith.kernels.attention.sm90.kernel import sm90_configs
from warpsmith.kernels.attention.variant import Causal, Variant, traced_mods
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Shaped, Split, Traced, run

QKV_OPERANDS = tuple(Operand(name, autocast=True) for name in "qkv")


class Config(Hashable, Protocol):
    """A hashable configuration of one of the forward kernels."""

    def build(self) -> PrimFunc:
        """The kernel, specialised on this configuration."""


@dataclasses.dataclass(frozen=True)
class Forward(Op[Config]):
    """What the operators of the forward pass share. The fields are options of `attention`."""

    causal: Causal = False
    score_mod: Traced | None = None
    mask_mod: Traced | None = None
    return_lse: bool = False
    batch_invariant: bool = False
    deterministic: bool = False

    def for_backward(self) -> Forward:
        return dataclasses.replace(self, return_lse=True)

    def build(self, config: Config) -> PrimFunc:
        return config.build()

    def splits(self, q: Shaped, k: Shaped, *_: Any) -> Iterator[Split]:
        """By requests or by heads, unless a function would then get the index in the shard."""
        names = [operand.name for operand in self.operands]
        is_packed, is_paged = "cu_seqlens_q" in names, "page_table" in names
        # The arguments of score_mod begin with the score.
        mods = [(self.score_mod, 1), (self.mask_mod, 0)]
        uses_b, uses_h = (any(f and f.uses(first + i) for f, first in mods) for i in (0, 1))
        if not uses_b and not is_packed:
            yield Split(dict.fromkeys(("q", "k", "v", "kv_lengths", "page_table"), 0), (0, 0))
        if not uses_h:
            axis = 2 if is_paged else 1
            keys = {} if k.shape[axis] == 1 else dict.fromkeys(names[1:3], axis)
            yield Split({"q": 1, **keys}, (1, 0 if is_packed else 1))

    def _outputs(self, q: Shaped, k: Shaped, lse_shape: tuple[int, ...]) -> tuple[ArraySpec, ...]:
        if 0 not in q.shape and 0 in k.shape:
            raise ArgumentError(
                f"{self.name}: 'k' has shape {k.shape}, and so no key for a query to see"
            )
        out = ArraySpec(q.shape, q.dtype)
        return (out, ArraySpec(lse_shape, "float32")) if self.return_lse else (out,)

    def _variant(self, *numbers: float | None) -> Variant:
        """For the values of NUMBER_OPERANDS."""
        softcap, left, right = (number is not None for number in numbers[1:])
        variant = Variant(self.causal, softcap, left, right, lse=self.return_lse)
        return variant._replace(score_mod=self.score_mod, mask_mod=self.mask_mod)

    def _configs(
        self,
        device: DeviceInfo,
        variant: Variant,
        q: ArrayInfo,
        k: ArrayInfo,
        v: ArrayInfo,
        out: ArrayInfo,
    ) -> Iterator[Config]:
        checks.check_rows(self.name, q=q, k=k, v=v, out=out)
        kv_length = k.shape[0 if variant.packed else 2]
        portable = sm80_config(device, variant, q, k.shape[1], kv_length, not self.batch_invariant)
        is_best = (
            device.arch != "sm_90a" or portable.spec.splits_keys or has_few_queries(variant, q)
        )
        if is_best:
            yield portable
        if device.arch == "sm_90a":
            yield from sm90_configs(device, variant, q, k, out)
        if not is_best:
            yield portable


class Differentiable(Forward):
    """A forward pass whose gradients `backward_op` computes."""

    backward_op: ClassVar[type[AttentionBackward]]

    def backward(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        *operands: Any,
        needed: Sequence[bool],
        emulate: str | None = None,
    ) -> tuple[Any, ...]:
        """The gradients of `q`, `k` and `v`. It needs `lse` among the outputs."""
        out, lse = outputs
        grad = out.new_zeros(out.shape) if grads[0] is None else grads[0]
        grad_lse = grads[1] if len(grads) > 1 else None
        torch = sys.modules.get("torch")
        is_asked = torch is not None and torch.are_deterministic_algorithms_enabled()
        options = self.causal, self.score_mod, self.mask_mod, self.deterministic or is_asked
        arrays, rest = (grad, *operands[:3], out, lse, grad_lse), operands[3:]
        return (
            *run(self.backward_op, options, *arrays, *rest, emulate=emulate),
            *[None] * len(rest),
        )


class Attention(Differentiable):
    """The operator of `attention`.

    Its operands are `q`, `k`, `v`, the numbers `scale`, `softcap`, `window_left` and
    `window_right`, and `kv_lengths`. A scale of 0 stands for head_dim ** -0.5, and the operands
    after it may be None.
    """

    name = "attention"
    backward_op = AttentionBackward
    operands = (*QKV_OPERANDS, *checks.NUMBER_OPERANDS, Operand("kv_lengths", optional=True))

    def infer(self, q: Shaped, k: Shaped, v: Shaped, *rest: Any) -> tuple[ArraySpec, ...]:
        *numbers, kv_lengths = rest
        checks.check_qkv(self.name, q, k, v)
        checks.check_numbers(self.name, *numbers)
        checks.check_kv_lengths(self.name, kv_lengths, q.shape[0])
        return self._outputs(q, k, q.shape[:3])

    def configs(
        self, device: DeviceInfo, q: ArrayInfo, k: ArrayInfo, v: ArrayInfo, *rest: Any
    ) -> Iterator[Config]:
        *numbers, kv_lengths, out = rest[:6]
        variant = self._variant(*numbers)._replace(kv_lengths=kv_lengths is not None)
        return self._configs(device, variant, q, k, v, out)


class VarlenAttention(Differentiable):
    """The operator of `varlen_attention`.

    Its operands are those of `Attention`, with `cu_seqlens_q` and `cu_seqlens_k` in the place of
    `kv_lengths`.
    """

    name = "varlen_attention"
    backward_op = VarlenAttentionBackward
    operands = (
        *QKV_OPERANDS,
        *checks.NUMBER_OPERANDS,
        Operand("cu_seqlens_q"),
        Operand("cu_seqlens_k"),
    )

    def infer(self, q: Shaped, k: Shaped, v: Shaped, *rest: Any) -> tuple[ArraySpec, ...]:
        checks.check_qkv(self.name, q, k, v, packed=True)
        checks.check_numbers(self.name, *rest[:4])
        checks.check_cu_seqlens(self.name, *rest[4:])
        return self._outputs(q, k, (q.shape[1], q.shape[0]))

    def configs(
        self, device: DeviceInfo, q: ArrayInfo, k: ArrayInfo, v: ArrayInfo, *rest: Any
    ) -> Iterator[Config]:
        variant = self._variant(*rest[:4])._replace(packed=True, causal=bool(self.causal))
        return self._configs(device, variant, q, k, v, rest[6])


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: Causal = False,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    kv_lengths: Any = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    deterministic: bool = False,
) -> Any:
    """`softmax(q @ k.T * scale) @ v` for each head. By default, scale = head_dim ** -0.5.

    The arrays are (batch, heads, length, head_dim), of bfloat16 or float16, and head_dim is a
    multiple of 8 up to 256. `k` and `v` may have another length, and fewer heads. With
    `causal=True`, query i sees the keys 0 to i; "bottom_right" aligns the last query with the last
    key. `window=(left, right)` keeps the keys that far from the diagonal, and `kv_lengths`, int32
    on the device, gives each request's number of keys. A scaled score becomes
    `softcap * tanh(score / softcap)`, and then `score_mod(score, b, h, i, j)`. `mask_mod(b, h, i,
    j)` says which keys are visible. A query that sees no key gives zeros.

    The result goes to `out`, or to a new array. `return_lse` adds each row's log-sum-exp. With
    `batch_invariant`, a request's bits never depend on the rest of its batch. Under PyTorch's
    autograd, `deterministic` is passed on to `attention_backward`.
    """
    causal = checks.checked_causal("attention", causal)
    flags = bool(return_lse), bool(batch_invariant), bool(deterministic)
    options = causal, *traced_mods(score_mod, mask_mod), *flags
    numbers = checks.number_operands("attention", scale, softcap, window)
    return run(Attention, options, q, k, v, *numbers, kv_lengths, out=out, emulate=emulate)


def varlen_attention(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    *,
    causal: Causal = False,
    out: Any = None,
    emulate: str | None = None,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    deterministic: bool = False,
) -> Any:
    """`attention` for sequences that are packed end to end, in arrays of (tokens, heads, head_dim).

    Sequence b has the queries from `cu_seqlens_q[b]` to `cu_seqlens_q[b + 1]`, and so for keys.
    Both are int32 on the device. The diagonal of `causal` and `window` ends at a sequence's last
    query and key. Tokens outside every sequence give zeros. The log-sum-exp is (heads, tokens).
    """
    causal = checks.checked_causal("varlen_attention", causal)
    flags = bool(return_lse), bool(batch_invariant), bool(deterministic)
    options = causal, *traced_mods(score_mod, mask_mod), *flags
    numbers = checks.number_operands("varlen_attention", scale, softcap, window)
    operands = q, k, v, *numbers, cu_seqlens_q, cu_seqlens_k
    return run(VarlenAttention, options, *operands, out=out, emulate=emulate)
