"""`ws.kernels.attention`: the operator, and the function that runs it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warpsmith import PrimFunc
from warpsmith.errors import ArgumentError
from warpsmith.kernels.attention import checks
from warpsmith.kernels.attention.sm90.kernel import AttentionConfig, sm90_attention
from warpsmith.kernels.attention.sm90.tiling import ranked_tilings
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Op, Operand, Runner, Shaped


class Attention(Op[AttentionConfig]):
    """The operator of `attention`. Its operands are `q`, `k`, `v` and the number `scale`.

    A scale of 0 stands for head_dim ** -0.5.
    """

    name = "attention"
    operands = (Operand("q"), Operand("k"), Operand("v"), Operand("scale", number=True))
    targets = ("sm_90a",)

    def __init__(self, causal: bool = False) -> None:
        self.causal = causal

    def infer(self, q: Shaped, k: Shaped, v: Shaped, scale: float) -> tuple[ArraySpec]:
        checks.check_qkv(self.name, q, k, v)
        if q.shape[3] not in (64, 128):
            raise ArgumentError(f"attention: head_dim must be 64 or 128, not {q.shape[3]}")
        if 0 not in q.shape and 0 in k.shape:
            raise ArgumentError(
                f"attention: 'k' has shape {k.shape}, and so no key for a query to see"
            )
        checks.check_numbers(self.name, scale, None, None, None)
        return (ArraySpec(q.shape, q.dtype),)

    def configs(
        self,
        device: DeviceInfo,
        q: ArrayInfo,
        k: ArrayInfo,
        v: ArrayInfo,
        scale: float,
        out: ArrayInfo,
    ) -> Iterator[AttentionConfig]:
        checks.check_rows(self.name, q=q, k=k, v=v, out=out)
        _, heads, length, head_dim = q.shape
        group = heads // k.shape[1]
        # Short heads that share their keys can share a tile too, unless a mask tells them apart.
        pack_gqa = (
            group > 1
            and length <= 64
            and not self.causal
            and (length == 1 or all(x.strides[1] == length * x.strides[2] for x in (q, out)))
        )
        for tiling in ranked_tilings(head_dim, length * group if pack_gqa else length):
            yield AttentionConfig(q.dtype, head_dim, self.causal, tiling, device.num_sms, pack_gqa)

    def build(self, config: AttentionConfig) -> PrimFunc:
        return sm90_attention.specialize(config=config)


_RUNNERS = {causal: Runner(Attention(causal)) for causal in (False, True)}


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    out: Any = None,
    emulate: str | None = None,
    *,
    scale: float | None = None,
) -> Any:
    """`softmax(q @ k.T * scale) @ v` for each head, on sm_90a. By default, scale = head_dim**-0.5.

    The arrays are (batch, heads, length, head_dim), of bfloat16 or float16, with a head_dim of 64
    or 128. Their rows are contiguous and start at multiples of 16 bytes; other strides are free.
    `k` and `v` may have another length, and fewer heads: neighbouring heads of `q` then share one.
    If `causal`, query i sees the keys 0 to i. The result goes to `out`, or to a new array of `q`'s
    framework. With `emulate="sm_90a"`, NumPy arrays go through the emulator.
    """
    number = checks.number_operands("attention", scale, None, None)[0]
    return _RUNNERS[bool(causal)](q, k, v, number, out=out, emulate=emulate)
