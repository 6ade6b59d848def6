"""`ws.kernels.paged_attention`: the operator, and the function that runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from warpsmith.errors import ArgumentError
from warpsmith.kernels.attention import checks
from warpsmith.kernels.attention.checks import Window
from warpsmith.kernels.attention.op import Config, Forward
from warpsmith.kernels.attention.sm80.heuristic import sm80_config
from warpsmith.kernels.attention.variant import traced_mods
from warpsmith.ops import ArrayInfo, ArraySpec, DeviceInfo, Operand, Shaped, run


class PagedAttention(Forward):
    """The operator of `paged_attention`. It is causal whatever its field `causal` says.

    Its operands are those of `Attention`, with pages for `k` and `v`, and then `page_table`.
    """

    name = "paged_attention"
    operands = (
        Operand("q", autocast=True),
        Operand("k_pages"),
        Operand("v_pages"),
        *checks.NUMBER_OPERANDS,
        Operand("kv_lengths"),
        Operand("page_table"),
    )

    def infer(self, q: Shaped, k: Shaped, v: Shaped, *rest: Any) -> tuple[ArraySpec, ...]:
        *numbers, kv_lengths, table = rest
        checks.check_dtypes(self.name, q, k, v)
        if not (
            len(q.shape) == len(k.shape) == 4 and k.shape == v.shape and q.shape[3] == k.shape[3]
        ):
            raise ArgumentError(
                f"{self.name}: 'q' must be (batch, heads, length, head_dim), and 'k_pages' and "
                "'v_pages' both (pages, page_size, kv_heads, head_dim), "
                f"but they are {q.shape}, {k.shape} and {v.shape}"
            )
        checks.check_heads(self.name, q.shape[1], k.shape[2], q.shape[3])
        checks.check_numbers(self.name, *numbers)
        checks.check_kv_lengths(self.name, kv_lengths, q.shape[0])
        if table.dtype != "int32" or len(table.shape) != 2 or table.shape[0] != q.shape[0]:
            raise ArgumentError(
                f"{self.name}: 'page_table' must be int32 of shape ({q.shape[0]}, pages of a "
                f"request), but is {table.dtype} of shape {table.shape}"
            )
        return self._outputs(q, k, q.shape[:3])

    def configs(
        self, device: DeviceInfo, q: ArrayInfo, k: ArrayInfo, v: ArrayInfo, *rest: Any
    ) -> Iterator[Config]:
        *numbers, _, table, out = rest[:7]
        checks.check_rows(self.name, q=q, k_pages=k, v_pages=v, out=out)
        variant = self._variant(*numbers)._replace(
            causal="bottom_right", kv_lengths=True, paged=True
        )
        _, page_size, kv_heads, _ = k.shape
        kv_length = table.shape[1] * page_size
        yield sm80_config(device, variant, q, kv_heads, kv_length, not self.batch_invariant)


def paged_attention(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    kv_lengths: Any,
    *,
    out: Any = None,
    emulate: str | None = None,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """Causal `attention` to a cache of pages, each of which is (page_size, kv_heads, head_dim).

    Request b has `kv_lengths[b]` keys, and its key j is row `j % page_size` of the page
    `page_table[b, j // page_size]`. Both arrays are int32 on the device. `q` is (batch, heads,
    length, head_dim), and its last query is aligned with the request's last key, so the cache must
    already hold the new keys. A page whose number is out of range reads as zeros.
    """
    options = (
        "bottom_right",
        *traced_mods(score_mod, mask_mod),
        bool(return_lse),
        bool(batch_invariant),
    )
    numbers = checks.number_operands("paged_attention", scale, softcap, window)
    operands = q, k_pages, v_pages, *numbers, kv_lengths, page_table
    return run(PagedAttention, options, *operands, out=out, emulate=emulate)
