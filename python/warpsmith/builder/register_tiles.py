"""`Tx.cta.alloc` and its kin: register tiles whose layout the compiler picks.

In one kernel, the tiles of a shape and scope have one layout, whatever their dtypes. How threads
share the rows depends on the leading extents alone, so (M, 1) broadcasts against any (M, N) tile.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from warpsmith._core.buffer import Buffer, Region, check_inside
from warpsmith._core.expr import Type
from warpsmith.builder.buffers import alloc_local
from warpsmith.builder.builder import current
from warpsmith.errors import CompileError
from warpsmith.layout import Axis, Iter, Layout, TileLayout

Shape = tuple[int, ...]

_WARP = 32
_WARPGROUP = 128
_VECTOR = 8  # Adjacent elements in a thread: 128 bits of halves.
_ACCESS_BITS = 128
_ROW_THREADS = 8  # The fewest along a row. Their vectors fill a 128-byte cache line.
_MAX_PER_THREAD = 4096


class PaddedTile(Region):
    """A tile that does not divide among its threads: the start of a larger buffer that does."""

    @property
    def dtype(self) -> str:
        return str(self.buffer.dtype)

    def __getitem__(self, key: Any) -> Region:
        part = self.buffer[self._bounded(key)]
        if isinstance(part, Region):
            check_inside(part, self.shape)
        return part  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key]  # So that the emulator checks a run-time slice.
        self.buffer[self._bounded(key)] = value

    def _bounded(self, key: Any) -> tuple[Any, ...]:
        items = list(key) if isinstance(key, tuple) else [key]
        items += [slice(None)] * (len(self.shape) - len(items))
        for dim, (item, extent) in enumerate(zip(items, self.shape, strict=False)):
            stop = item + 1 if not isinstance(item, slice) else item.stop
            if isinstance(stop, int) and stop > extent:
                raise CompileError(f"this is outside dimension {dim} of a {self.shape} tile")
            if stop is None:
                items[dim] = slice(item.start, extent, item.step)
        return tuple(items)

    def local(self, *shape: Any, layout: Any = None) -> Buffer:
        raise CompileError(
            f"a {self.shape} tile is padded to {self.buffer.shape}, so .local() would hold more "
            "than its elements",
            help="use tile primitives on it, or choose a shape that divides among the threads",
        )


def _cta_threads() -> int:
    counts = current().id_counts
    warpgroup = counts.get("thread_id_in_wg", counts.get("warp_id_in_wg", 4) * _WARP)
    for ids, threads in ("thread_id", 1), ("warp_id", _WARP), ("warpgroup_id", warpgroup):
        if counts.get(ids, 0) > 0:
            return counts[ids] * threads
    raise CompileError(
        "Tx.cta.alloc needs to know how many threads the CTA has",
        help="state a constant before it, as in T.device_entry(threads=128) or T.thread_id([128])",
    )


def _threads_along(extent: int, threads: int) -> int:
    """How many of `threads` share a leading dimension: the most that pad it by a third at most."""

    def suits(count: int) -> bool:
        rest = threads // count
        keeps_warps = threads % _WARP != 0 or rest % _WARP == 0 or _WARP % rest == 0
        padded = math.ceil(extent / count) * count
        return threads % count == 0 and keeps_warps and 3 * padded <= 4 * extent

    return max(filter(suits, range(1, threads // _ROW_THREADS + 1)), default=1)


def _spread(shape: Shape, threads: int, axis: Axis, vector: int) -> tuple[Shape, TileLayout]:
    """The padded shape, and its layout."""
    leading: list[tuple[int, int]] = []
    for extent in reversed(shape[:-1]):
        count = _threads_along(extent, threads)
        leading.append((extent, count))
        threads //= count
    while vector > 1 and threads * vector >= 2 * shape[-1]:
        vector //= 2
    rounds = math.ceil(shape[-1] / (threads * vector))
    shard = [Iter(rounds, vector), Iter(threads, 1, axis), Iter(vector, 1)]
    padded, replica, slots = [rounds * threads * vector], [], rounds * vector
    if shape[-1] == 1:
        shard, padded, replica = [Iter(1, 1)], [1], [Iter(threads, 1, axis)]
    for extent, count in leading:
        rounds = math.ceil(extent / count)
        shard[:0] = Iter(rounds, slots), Iter(count, threads, axis)
        padded.insert(0, rounds * count)
        slots *= rounds
        threads *= count
    if slots > _MAX_PER_THREAD:
        raise CompileError(
            f"a {tuple(shape)} tile gives each of {threads} threads {slots} elements, and the "
            f"limit is {_MAX_PER_THREAD}",
            help="loop over smaller tiles",
        )
    shard = [each for each in shard if each.extent != 1 or each.axis == axis] or shard
    return tuple(padded), TileLayout.from_iters(shard, replica)


def buffer_of(tile: Buffer | Region) -> Buffer:
    return tile.buffer if isinstance(tile, Region) else tile


def constant_shape(shape: Any) -> Shape:
    try:
        extents = [operator.index(n) for n in (shape if isinstance(shape, Sequence) else [shape])]
    except (TypeError, CompileError):
        extents = []
    if min(extents, default=0) < 1:
        raise CompileError(
            f"a register tile has constant, positive extents, not {shape}",
            help='for a run-time size, take the largest, and copy or load with mask="bounds"',
        )
    return tuple(extents)


class Arrangement(NamedTuple):
    """How the threads of a group hold a tile of any dtype."""

    shape: Shape
    padded: Shape
    layout: Layout | None  # None if each thread has its own.

    @staticmethod
    def of_group(scope: str, shape: Any, loaded: str = "") -> Arrangement:
        """The compiler's choice. `loaded` is the dtype in memory, if the tile comes from there."""
        extents = constant_shape(shape)
        if scope == "thread":
            return Arrangement(extents, extents, None)
        if scope == "cluster":
            raise CompileError("a register tile cannot span a cluster", help="use Tx.cta.alloc")
        groups = {"warp": (_WARP, Axis.laneid), "warpgroup": (_WARPGROUP, Axis.tid_in_wg)}
        threads, axis = groups.get(scope) or (_cta_threads(), Axis.tx)
        # A thread's run that is longer than one access leaves each access half of every sector.
        fitting = min(_VECTOR, max(1, _ACCESS_BITS // Type(loaded).bits)) if loaded else _VECTOR
        vector = current().run_lengths.setdefault((scope, extents[-1]), fitting)
        return Arrangement(extents, *_spread(extents, threads, axis, vector))

    @staticmethod
    def of_tile(tile: Buffer | Region) -> Arrangement | None:
        """That of a tile in registers; None for a slice that starts elsewhere than its storage."""
        buffer, shape = buffer_of(tile), constant_shape(tile.shape)
        if buffer.layout.get_scope() is None:
            return Arrangement(shape, shape, None)
        starts = [each.min for each in tile.region] if isinstance(tile, Region) else []
        starts += buffer.layout.offset.values()
        if len(shape) != len(buffer.shape) or any(type(at) is not int or at for at in starts):
            return None
        return Arrangement(shape, buffer.shape, buffer.layout)

    def alloc(self, dtype: Any) -> Buffer | PaddedTile:
        return self._part_of(alloc_local(self.padded, dtype, layout=self.layout or "default"))

    def view(self, tile: Buffer | Region) -> Buffer | PaddedTile:
        """The same registers, where only extents of 1 have come or gone."""
        buffer = buffer_of(tile)
        return self._part_of(buffer if buffer.shape == self.padded else buffer.view(self.padded))

    def reduced(self, axes: Sequence[int], keepdims: bool) -> Arrangement:
        """Of totals over `axes`, which each thread that had a part of one holds."""

        def kept(shape: Shape) -> Shape:
            ones = (1,) * keepdims
            return sum((ones if dim in axes else (n,) for dim, n in enumerate(shape)), ())

        layout = self.layout.reduce(self.padded, axes) if self.layout and axes else self.layout
        return Arrangement(kept(self.shape), kept(self.padded), layout)

    def expanded(self, axis: int) -> Arrangement:
        """With a new extent of 1."""
        shape, padded = ((*each[:axis], 1, *each[axis:]) for each in (self.shape, self.padded))
        return Arrangement(shape, padded, self.layout)

    def _part_of(self, buffer: Buffer) -> Buffer | PaddedTile:
        is_all = self.padded == self.shape
        return buffer if is_all else PaddedTile(buffer, [(0, n) for n in self.shape])
