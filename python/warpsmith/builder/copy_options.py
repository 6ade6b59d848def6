"""The options of a copy that are functions, as expressions of `T.tile_index`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import vector
from warpsmith.builder.intrinsics import Intrinsic
from warpsmith.errors import CompileError

tile_index = Intrinsic("tile_index")


def ranges_of(tile: Buffer | Region) -> list[tuple[Any, Any]]:
    """The start and the extent along each dimension of its buffer."""
    if isinstance(tile, Region):
        return [(each.min, each.extent) for each in tile.region]
    return [(0, extent) for extent in tile.shape]


def _long_dimensions(tile: Buffer | Region) -> list[bool]:
    return [not (isinstance(extent, int) and extent == 1) for _, extent in ranges_of(tile)]


def coordinates(tile: Buffer | Region, counterpart: object) -> list[list[Any]]:
    """The ways to count an element: by the dimensions of either region, or by the long ones."""
    dims = _long_dimensions(tile)
    own = [tile_index(dim) for dim in range(len(dims))]
    long = [index for index, is_long in zip(own, dims, strict=True) if is_long]
    others = _long_dimensions(counterpart) if isinstance(counterpart, Buffer | Region) else dims
    if sum(others) != len(long):
        return [own, long]
    rest = iter(long)
    return [own, [next(rest) if is_long else 0 for is_long in others], long]


def _applied(key: str, function: Callable[..., Any], ways: list[list[Any]]) -> Any:
    signature = inspect.signature(function)
    kinds = {each.kind for each in signature.parameters.values()}
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    for coordinate in ways:
        if len(coordinate) == len(required) or inspect.Parameter.VAR_POSITIONAL in kinds:
            if (value := function(*coordinate)) is None:
                raise CompileError(f"the function for {key}= returns nothing")
            return value
    counts = " or ".join(map(str, sorted({len(each) for each in ways})))
    raise CompileError(f"the function for {key}= takes {counts} indices here, not {len(required)}")


def evaluated(dst: object, src: object, options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with each function applied to the coordinate that it stands for."""
    scatters = options.get("dst_rows") is not None
    tile, counterpart = (src, dst) if scatters else (dst, src)
    result = dict(options)
    for key in "mask", "other", "src_rows", "dst_rows":
        if inspect.isfunction(options.get(key)) and isinstance(tile, Buffer | Region):
            ways = [[tile_index(0)]] if key.endswith("rows") else coordinates(tile, counterpart)
            result[key] = _applied(key, options[key], ways)
            if key.endswith("rows") and isinstance(result[key], tuple):
                result[key] = vector(*result[key])
    return result
