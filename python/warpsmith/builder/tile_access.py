"""Between tile values and buffers: loads, stores, subscripts, and masks that are tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpsmith._core import expr
from warpsmith._core.buffer import Buffer, Region
from warpsmith._core.expr import Expr
from warpsmith.builder import copy_options
from warpsmith.builder.register_tiles import Arrangement, buffer_of, constant_shape
from warpsmith.builder.tile_values import (
    Group,
    Held,
    TileValue as TileValue,
    as_operand,
    broadcast,
    spread_over,
)
from warpsmith.errors import CompileError

_PER_ELEMENT = "mask", "other", "src_rows", "dst_rows"


def _in_registers(tile: object) -> bool:
    return isinstance(tile, Buffer | Region) and buffer_of(tile).scope() == "local"


def _needs_copy(tile: Buffer | Region, options: dict[str, Any]) -> bool:
    """Otherwise arithmetic reaches the tile, which tests no address and takes any register layout.
    In shared memory a copy has ldmatrix, and no barrier."""
    return bool(options) or buffer_of(tile).scope() not in ("global", "local")


def load(group: Group, src: Buffer | Region, options: dict[str, Any]) -> Held:
    shape, dtype = src.shape, buffer_of(src).dtype
    if (rows := options.get("src_rows")) is not None:
        if not isinstance(rows, TileValue | Buffer | Region):
            raise CompileError(
                "src_rows= of a load is a tile, whose length gives the number of rows",
                help="make it of Tx.cta.arange, as in ids[first + Tx.cta.arange(16)]",
            )
        shape = (rows.shape[0], *shape[1:])
    arrangement = Arrangement.of_tile(src) if _in_registers(src) else None
    if arrangement is None or arrangement.shape != shape:
        arrangement = Arrangement.of_group(group.scope, shape, dtype)
    result = Held.new(group, arrangement, dtype)
    if options.get("mask") is not None and options.get("other") is None:
        options = {**options, "other": 0}
    if _needs_copy(src, options):
        group.copy(result.tile, src, **options)
    else:
        group.call("cast", [result.tile, src], {})
    return result


def store(group: Group, dst: Buffer | Region, value: TileValue, options: dict[str, Any]) -> None:
    if value.group.scope != group.scope:
        raise CompileError(f"a {group.scope} cannot store the tile of a {value.group.scope}")
    if options.get("dst_rows") is None:
        shape = constant_shape(dst.shape)
        if broadcast(value.shape, shape) != shape:
            raise CompileError(f"cannot store {value!r} to a region of shape {shape}")
        if value.shape != shape:
            value = spread_over(value, Arrangement.of_group(group.scope, shape))
    value = value.astype(buffer_of(dst).dtype)
    if _needs_copy(dst, options):
        group.copy(dst, value.held().tile, **options)
    else:
        value.write_to(dst)


def gather(buffer: Buffer, key: Any) -> Held:
    """`buffer[key]`, where some indices are tiles."""
    indices = key if isinstance(key, tuple) else (key,)
    if len(indices) != len(buffer.shape) or any(isinstance(each, slice) for each in indices):
        raise CompileError(
            f"beside a tile of indices, each dimension of {buffer.name} takes a tile or a number",
            help="to gather whole rows, use Tx.cta.load(..., src_rows=)",
        )
    if _in_registers(buffer) and buffer.layout.get_scope():
        raise CompileError(f"{buffer.name} is spread over threads, so a tile cannot index it")
    return TileValue.apply(lambda *at: buffer[at], indices).held()


def assign(buffer: Buffer, key: Any, value: Any, group_of: Callable[[str], Group]) -> None:
    """`buffer[key] = value`. As in Python, a slice ends where its tensor does.

    A number is stored by the threads that hold the registers, and to memory by the CTA.
    """
    indices = key if isinstance(key, tuple) else (key,)
    if any(isinstance(each, TileValue) for each in indices):
        raise CompileError(
            "a store cannot be indexed by a tile", help="use Tx.cta.store(..., dst_rows=)"
        )
    if any(isinstance(each, slice) and each.step is not None for each in indices):
        raise CompileError("a tile cannot be stored to a slice that has a step")
    if not isinstance(region := buffer[key], Region):
        raise CompileError(f"{value!r} is stored to a region", help="use slices, or reduce it")
    may_pass_edge = buffer.scope() == "global" and not all(
        _is_inside(index, extent) for index, extent in zip(indices, buffer.shape, strict=False)
    )
    group = value.group if isinstance(value, TileValue) else group_of(_storing_scope(region))
    group.store(region, as_operand(value), **({"mask": "bounds"} if may_pass_edge else {}))


def _storing_scope(region: Region) -> str:
    buffer = region.buffer
    if not _in_registers(buffer) and not all(isinstance(each.min, int) for each in region.region):
        raise CompileError(
            f"it is not clear which threads store a number to {region!r}, whose start may differ "
            "among them",
            help="use Tx.cta.store(region, x) for a region that the CTA shares, or Tx.fill for "
            "each thread's own",
        )
    scopes = buffer.layout.get_scope() if _in_registers(buffer) else ("thread", "cta")
    return scopes[1] if scopes else "thread"


def _is_inside(index: Any, extent: Any) -> bool:
    if not isinstance(index, slice) or (index.start is None and index.stop is None):
        return True
    start, stop = (
        0 if index.start is None else index.start,
        extent if index.stop is None else index.stop,
    )
    return all(isinstance(n, int) for n in (start, stop, extent)) and stop <= extent


def copying(group: Group, dst: Any, src: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A copy's options, with each tile or function as an expression of the coordinate."""
    given = dict(options)
    for key in _PER_ELEMENT:
        if isinstance(value := given.get(key), Buffer | Region):
            value = load(group, value, {})
        if isinstance(value, TileValue):
            given[key] = _own_element(key, value, dst, src, given)
    return copy_options.evaluated(dst, src, given)


def _own_element(key: str, value: TileValue, dst: Any, src: Any, options: dict[str, Any]) -> Expr:
    """Gives each thread the elements of `value` that go with its part of the copy."""
    counted, counterpart = (dst, src) if options.get("dst_rows") is None else (src, dst)
    side = counted if _in_registers(counted) or key.endswith("rows") else counterpart
    arrangement = Arrangement.of_tile(buffer_of(side)) if _in_registers(side) else None
    if arrangement is None:
        raise CompileError(
            f"{key}= can be a tile only in a copy to or from registers",
            help="use a function of the coordinate, or Tx.cta.load and Tx.cta.store",
        )
    ranges = copy_options.ranges_of(side)
    at = copy_options.coordinates(counted, counterpart)[side is not counted]
    if key.endswith("rows"):
        others = [*range(1, len(ranges))]
        arrangement = arrangement.reduced(others, keepdims=True)
        ranges, at = [ranges[0], *[(0, 1)] * len(others)], [at[0], *[0] * len(others)]
        value = value[(slice(None), *[None] * len(others))] if len(value.shape) == 1 else value
    own = arrangement.alloc(value.dtype)
    part = Region(buffer_of(own), ranges)
    if broadcast(value.shape, part.shape) != part.shape:
        raise CompileError(f"{key}= is {value!r}, which does not broadcast to {part.shape}")
    value.write_to(part)
    place = [start + index for (start, _), index in zip(ranges, at, strict=True)]
    slot = part.buffer.layout.apply(*place, shape=arrangement.padded).get("m", 0)
    return expr.convert(part.buffer.local()[slot])
