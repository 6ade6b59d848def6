"""The ways in which ranks can share a product."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from warpsmith.ops import Shaped, Split, Traced


def product_splits(arrays: Mapping[str, Shaped], epilogue: Traced | None) -> Iterator[Split]:
    """For `a` and `b`, and any of `bias` and of scales for each row or column."""
    a, b = arrays["a"].shape, arrays["b"].shape

    def along(axes: Mapping[str, int]) -> dict[str, int | None]:
        """Leaves out the arrays that broadcast along the axis, which counts from their end."""
        shapes = {name: arrays[name].shape for name in axes if name in arrays}
        return {
            name: axes[name]
            for name, shape in shapes.items()
            if len(shape) >= -axes[name] and shape[axes[name]] != 1
        }

    batch = max(len(a), len(b), 2) - 2
    for axis in range(batch):
        cut = along(dict.fromkeys(arrays, axis - batch - 2))
        yield from [Split(cut, (axis,))] if cut else ()
    # An epilogue would get the indices of the shard.
    if len(a) > 1 and a[-2] != 1 and not (epilogue and epilogue.uses(1)):
        is_vector = "scale_a" in arrays and len(arrays["scale_a"].shape) == 1
        yield Split(along({"a": -2, "scale_a": -1 if is_vector else -2}), (batch,))
    if len(b) > 1 and b[-1] != 1 and not (epilogue and epilogue.uses(2)):
        yield Split(along({"b": -1, "scale_b": -1, "bias": -1}), (batch + (len(a) > 1),))
    if epilogue is None:
        yield Split({"a": -1, "b": -2 if len(b) > 1 else -1, "bias": None}, (None,))
