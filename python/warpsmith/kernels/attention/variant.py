"""The options that change an attention kernel's code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from warpsmith.ops import Traced, trace

Causal: TypeAlias = bool | Literal["bottom_right"]


class Variant(NamedTuple):
    """Which options a call has. Their numbers and arrays are operands, and cost no compilation.

    A field that is named after an optional operand says whether that operand is given.
    """

    causal: Causal = False
    softcap: bool = False
    window_left: bool = False
    window_right: bool = False
    kv_lengths: bool = False
    packed: bool = False  # The arrays are (tokens, heads, head_dim), divided by `cu_seqlens`.
    score_mod: Traced | None = None
    mask_mod: Traced | None = None
    lse: bool = False
    paged: bool = False  # K and V are (pages, page_size, kv_heads, head_dim), with a `page_table`.

    @property
    def bottom_right(self) -> bool:
        """Whether the diagonal ends at the last query and key, or else starts at the first."""
        return self.causal == "bottom_right" or self.packed

    @property
    def bounded_right(self) -> bool:
        """Whether a query sees only so far past the diagonal."""
        return bool(self.causal) or self.window_right

    @property
    def device_lengths(self) -> bool:
        """Whether a sequence may end before its array does, where TMA would not give zeros."""
        return self.kv_lengths or self.packed

    @property
    def may_hide_rows(self) -> bool:
        """Whether a query may see no key at all."""
        has_mod = self.score_mod is not None or self.mask_mod is not None
        return self.bottom_right or self.window_left or self.device_lengths or has_mod

    @property
    def positional(self) -> bool:
        """Whether a query's result depends on its index or its head's."""
        has_mod = self.score_mod is not None or self.mask_mod is not None
        return self.bounded_right or self.window_left or has_mod

    def absent(self) -> dict[str, None]:
        """What `specialize` takes to remove the optional parameters that this variant lacks."""
        names = "softcap", "window_left", "window_right", "kv_lengths", "lse"
        given = {name: getattr(self, name) for name in names}
        given |= {"cu_seqlens_q": self.packed, "cu_seqlens_k": self.packed}
        return {name: None for name, is_given in given.items() if not is_given}


def traced_mods(
    score_mod: Callable[..., Any] | Traced | None, mask_mod: Callable[..., Any] | Traced | None
) -> tuple[Traced | None, Traced | None]:
    """A caller's functions, as the fields of an operator."""
    return (
        None if score_mod is None else trace(score_mod, "score_mod", "score, b, h, i, j"),
        None if mask_mod is None else trace(mask_mod, "mask_mod", "b, h, i, j", mask=True),
    )
