"""Blocks that only some warps run, with a register budget of their own, and their turns."""

from __future__ import annotations

from typing import Any

from warpsmith import core_language as T
from warpsmith.builder.builder import current
from warpsmith.lang.types import Expr, Int


class WarpRole:
    """`with WarpRole(id, value):` is `if id == value:`; a pair means `value[0] <= id < value[1]`.

    With `regs`, the block first lowers or raises its registers per thread to that number. All four
    warps of a warpgroup must ask for the same.
    """

    def __init__(
        self,
        id: Expr,
        value: Int | tuple[Int, Int] | list[Int],
        regs: int | None = None,
        increase: bool = False,
    ) -> None:
        if isinstance(value, tuple | list):
            low, high = value
            self._condition = T.And(id >= low, id < high)
        else:
            self._condition = id == value
        self._regs = regs
        self._direction = "inc" if increase else "dec"

    def __enter__(self) -> None:
        self._block = current().if_(self._condition)
        self._block.__enter__()
        if self._regs is not None:
            T.evaluate(T.ptx[f"setmaxnreg.{self._direction}.sync.aligned.u32"](self._regs))

    def __exit__(self, *exception: Any) -> None:
        self._block.__exit__(*exception)


class WarpgroupRole(WarpRole):
    """The same, for the id of a warpgroup."""


@T.meta_class
class PingPongBarrier:
    """Lets `count` warpgroups through in rotation. It uses the named barriers 1 to `count`."""

    def __init__(self, warpgroup: Expr, count: int) -> None:
        self.warpgroup, self.count = warpgroup, count

    @T.inline
    def init(self) -> None:
        """Lets warpgroup 0 go first."""
        if self.warpgroup == self.count - 1:
            self.arrive()

    @T.inline
    def wait(self) -> None:
        """Blocks until the previous warpgroup has arrived."""
        T.ptx.bar.sync(T.uint32(1 + self.warpgroup), T.uint32(256))

    @T.inline
    def arrive(self) -> None:
        """Lets the next warpgroup go."""
        T.ptx.bar.arrive(T.uint32(1 + (self.warpgroup + 1) % self.count), T.uint32(256))

    @T.inline
    def drain(self) -> None:
        """Consumes the last arrival, so that no barrier is pending when the kernel ends."""
        if self.warpgroup == 0:
            self.wait()
