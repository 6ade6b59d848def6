"""How layouts are written: `S[(8, 4) : (4 @ laneid, 1)] + R[2 : 1 @ warpid] + 64`."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from warpsmith._core import layout as core
from warpsmith._core.expr import Expr
from warpsmith.errors import CompileError

Number: TypeAlias = int | Expr
Shape: TypeAlias = Sequence[Number]


class Axis(enum.Enum):
    """A direction in memory or among threads. `2 @ axis` is a stride or an offset along it."""

    m = enum.auto()
    TLane = enum.auto()
    TCol = enum.auto()
    laneid = enum.auto()
    wid_in_wg = enum.auto()
    tid_in_wg = enum.auto()
    warpid = enum.auto()
    wgid = enum.auto()
    tx = enum.auto()
    cbx = enum.auto()
    cby = enum.auto()
    cbz = enum.auto()
    bx = enum.auto()
    by = enum.auto()
    bz = enum.auto()

    @staticmethod
    def get(name: str | Axis) -> Axis:
        """The axis with this name."""
        if isinstance(name, Axis):
            return name
        if name not in Axis.__members__:
            raise CompileError(
                f"there is no axis named {name!r}",
                help=f"the axes are {', '.join(Axis.__members__)}",
            )
        return Axis[name]

    def is_thread(self) -> bool:
        """Whether this axis counts threads, warps or CTAs."""
        return core.is_thread_axis(self.name)

    def is_memory(self) -> bool:
        """Whether this axis counts elements of storage."""
        return not self.is_thread()

    def __rmatmul__(self, distance: Number) -> Step:
        return Step(distance, self)

    def __repr__(self) -> str:
        return self.name


class Scope(str, enum.Enum):
    """A level of the thread hierarchy. It equals its name."""

    thread = "thread"
    warp = "warp"
    warpgroup = "warpgroup"
    cta = "cta"
    cluster = "cluster"
    kernel = "kernel"


@dataclass(frozen=True)
class Iter:
    """One digit of an index: `extent` values, each `stride` further along `axis`."""

    extent: Number
    stride: Number
    axis: Axis = Axis.m

    def __post_init__(self) -> None:
        object.__setattr__(self, "axis", Axis.get(self.axis))


@dataclass(frozen=True)
class Step:
    """A distance along an axis."""

    distance: Number
    axis: Axis

    def __add__(self, other: Spec | Step | Number) -> Spec:
        return _as_spec(self) + other

    __radd__ = __add__


@dataclass(frozen=True)
class Spec:
    """The parts of a layout, as `S`, `R` and offsets add up to them."""

    shard: tuple[Iter, ...] | None = None
    replica: tuple[Iter, ...] = ()
    offsets: tuple[Step, ...] = ()

    def __add__(self, other: Spec | Step | Number) -> Spec:
        more = _as_spec(other)
        if self.shard is not None and more.shard is not None:
            raise CompileError(
                "a layout has one S[...], and this has two",
                help="list all the iters in one, or combine two layouts with .tile or .direct_sum",
            )
        shard = more.shard if self.shard is None else self.shard
        return Spec(shard, self.replica + more.replica, self.offsets + more.offsets)

    __radd__ = __add__

    def __sub__(self, other: Step | Number) -> Spec:
        step = _as_step(other)
        return self + Step(-step.distance, step.axis)


def _as_step(value: Step | Number) -> Step:
    return value if isinstance(value, Step) else Step(value, Axis.m)


def _as_spec(value: Spec | Step | Number) -> Spec:
    return value if isinstance(value, Spec) else Spec(offsets=(_as_step(value),))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,)


def _iters(key: Any) -> tuple[Iter, ...]:
    if not isinstance(key, slice):
        return tuple(Iter(e, s) for e, s, _ in core.row_major(_as_tuple(key)).shard)
    if key.start is None or key.stop is None or key.step is not None:
        raise CompileError("write iters as [extents : strides], or as [shape] for row-major")
    extents, steps = _as_tuple(key.start), [_as_step(s) for s in _as_tuple(key.stop)]
    if len(extents) != len(steps):
        raise CompileError(f"{len(extents)} extents need as many strides, not {len(steps)}")
    return tuple(Iter(e, s.distance, s.axis) for e, s in zip(extents, steps, strict=True))


class _Shard:
    """`S[extents : strides]`, or `S[shape]` for a dense row-major tile."""

    def __getitem__(self, key: Any) -> Spec:
        return Spec(shard=_iters(key))


class _Replica:
    """`R[extents : strides]`: further copies of every element."""

    def __getitem__(self, key: Any) -> Spec:
        return Spec(replica=_iters(key))


S = _Shard()
R = _Replica()
