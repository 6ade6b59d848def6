"""Pipelines of buffers, whose stages a producer fills and consumers read."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from warpsmith import core_language as T
from warpsmith._core.expr import Type
from warpsmith.builder.builder import current
from warpsmith.builder.primitives import Tile, Tx
from warpsmith.errors import CompileError
from warpsmith.lang.barriers import MBarrier, TCGen05Bar, TMABar
from warpsmith.lang.checks import at_least, constant
from warpsmith.lang.pools import SMEMPool
from warpsmith.lang.types import Bool, Buffer, Expr, Int

Scope = Literal["thread", "warp"]

_KINDS = {"mbar": MBarrier, "tma": TMABar, "tcgen05": TCGen05Bar}
# With one of these, the bytes land on another barrier than the stage's own.
_REDIRECTING_OPTIONS = ("mbar", "cta_mask", "cta_group", "remote_cta_id")


@T.meta_class
class Pipeline:
    """The barriers of a pipeline of buffers, allocated and initialised.

    The producer arrives on `full` and the consumer on `empty`. Each is of the kind "mbar", "tma"
    or "tcgen05", and awaits `init_full` or `init_empty` arrivals. If the `multicast_ctas` CTAs of a
    cluster fill one another's stages, `empty` awaits that many from each of them.
    """

    def __init__(
        self,
        pool: SMEMPool,
        stages: int,
        *,
        full: str,
        empty: str,
        init_full: Int = 1,
        init_empty: Int = 1,
        empty_phase_offset: Int = 0,
        leader: Bool | None = None,
        multicast_ctas: int = 1,
    ) -> None:
        for kind in (full, empty):
            if kind not in _KINDS:
                raise CompileError(f"a barrier's kind is one of {', '.join(_KINDS)}, not {kind!r}")
        self.stages = stages
        self.multicast_ctas = constant(multicast_ctas, "multicast_ctas", 1)
        # Their classes follow from the kinds, and each has its own signature of `arrive`.
        self.full: Any = _KINDS[full](pool, stages, leader=leader)
        self.empty: Any = _KINDS[empty](pool, stages, empty_phase_offset, leader)
        self.full.init(init_full)
        self.empty.init(init_empty * self.multicast_ctas)

    def producer(self, scope: Scope = "thread", *, fence: bool | None = None) -> PipelineProducer:
        """The side that fills stages. Each thread, or each warp, arrives once on `full`.

        Unless `full` is "tma", a proxy fence first shows the threads' stores to MMAs and TMA.
        `fence` overrides that.
        """
        fence = not isinstance(self.full, TMABar) if fence is None else fence
        return PipelineProducer(self, scope, fence)

    def cp_async_producer(self) -> CpAsyncProducer:
        """A side that fills stages by cp.async. Each thread arrives when its copies are done."""
        return CpAsyncProducer(self.empty, self.full, 1, "thread", fence=False)

    def consumer(
        self, scope: Scope = "warp", *, fence: bool | None = None, lag: int = 0
    ) -> PipelineConsumer:
        """The side that reads stages. Each warp, or each thread, arrives once on `empty`.

        If `full` is "tma", a proxy fence first orders the threads' loads before the next copy.
        `fence` overrides that. `lag=1` releases each stage a block late, for MMAs left in flight.
        """
        fence = isinstance(self.full, TMABar) if fence is None else fence
        return PipelineConsumer(self, scope, fence, lag)


@T.meta_class
class PipelineState:
    """A thread's place in a pipeline: the scalars `stage` and `phase`.

    A consumer starts in phase 0. A producer starts in phase 1, so that it finds every stage empty.
    """

    def __init__(self, depth: Int, phase: Int | None = None) -> None:
        self.depth = at_least(depth, "a pipeline's depth")
        self.stage = T.local_scalar("int32")
        self.phase = T.local_scalar("int32")
        if phase is not None:
            self.init(phase)

    @T.inline
    def init(self, phase: Int) -> None:
        """Goes to stage 0 of this phase."""
        self.stage = 0
        self.phase = phase

    @T.inline
    def advance(self) -> None:
        """Goes to the next stage, and to the other phase after the last."""
        self.stage += 1
        if self.stage == self.depth:
            self.stage = 0
            self.phase ^= 1


class Stage:
    """A stage that is held until its `with` block ends. `index` is its number."""

    def __init__(self, index: Expr, tma_barrier: Expr | None = None, counts: bool = True) -> None:
        self.index = index
        self._tma_barrier, self._counts = tma_barrier, counts

    def copy(self, dst: Tile, src: Tile, **options: Any) -> None:
        """One thread starts a TMA load, as by `Tx.copy_async`, and the stage awaits its bytes."""
        if self._tma_barrier is None:
            raise CompileError(
                'only the producer of a pipeline with full="tma" copies into a stage, '
                "and only inside its `with` block"
            )
        for name in _REDIRECTING_OPTIONS:
            if options.get(name) is not None and (self._counts or name != "cta_mask"):
                raise CompileError(
                    f"a stage counts the bytes on its own barrier, so its copy takes no {name}=",
                    help="give acquire() the stage's tx_count"
                    if name == "cta_mask"
                    else "use Tx.copy_async, and pipe.full.arrive(stage, tx_count)",
                )
        if self._counts and isinstance(dst, Tile):  # Tx refuses anything else.
            T.evaluate(T.ptx.mbarrier.expect_tx.shared.b64(self._tma_barrier, _bytes(dst)))
        Tx.copy_async(dst, src, **{**options, "mbar": self._tma_barrier})


def _bytes(tile: Tile) -> Expr:
    if isinstance(tile, Buffer):
        dtype, extents = tile.dtype, list(tile.shape)
    else:
        dtype, extents = tile.buffer.dtype, [each.extent for each in tile.region]
    count = math.prod(constant(extent, "an extent of a stage's copy") for extent in extents)
    return T.uint32(Type(dtype).bytes(count))


@T.meta_class
class _Side:
    """Waits for each stage in turn on one array of barriers, and arrives on the other."""

    def __init__(self, awaited: Any, signalled: Any, phase: Int, scope: Scope, fence: bool) -> None:
        if isinstance(awaited, TCGen05Bar) or isinstance(signalled, TCGen05Bar):
            raise CompileError(
                'a pipeline with a "tcgen05" barrier has no scoped stages',
                help="use wait() and arrive() of its .full and .empty, with a PipelineState",
            )
        if scope not in ("thread", "warp"):
            raise CompileError(f'scope is "thread" or "warp", not {scope!r}')
        self._awaited, self._signalled = awaited, signalled
        self._scope, self._fence = scope, fence
        self.state = PipelineState(awaited.depth, phase ^ awaited.phase_offset)

    def wait(self) -> Expr:
        """Waits for the next stage and gives its number, where no `with` block fits."""
        index = current().let(self.state.stage, "stage")
        self._awaited.wait(index, self.state.phase)
        self.state.advance()
        return index

    @contextlib.contextmanager
    def _holding(self, stage: Stage, finish: Callable[[Expr], None]) -> Iterator[Stage]:
        with current().ending_with(lambda: finish(stage.index), "the release of a stage"):
            yield stage
        stage._tma_barrier = None

    def _arrive(self, index: Expr, pred: Bool = True, ctas: int = 1) -> None:
        if self._fence:
            T.evaluate(T.ptx["fence.proxy.async.shared::cta"]())
        ranks: Sequence[Int] = range(ctas)
        if self._scope == "warp":
            T.evaluate(T.cuda.warp_sync())
            lane = T.cuda.thread_rank() % 32
            pred = lane < ctas if pred is True else T.And(pred, lane < ctas)
            ranks = [lane % ctas]
        for rank in ranks:
            self._signalled.arrive(index, remote=rank if ctas > 1 else None, pred=pred)


class PipelineProducer(_Side):
    """A producer's place in a pipeline, which `Pipeline.producer` makes."""

    def __init__(self, pipeline: Pipeline, scope: Scope, fence: bool) -> None:
        super().__init__(pipeline.empty, pipeline.full, 1, scope, fence)
        self._multicasts = pipeline.multicast_ctas > 1

    @contextlib.contextmanager
    def acquire(self, tx_count: Int | None = None) -> Iterator[Stage]:
        """Waits until the next stage is empty. The end of the block hands it to the consumers.

        With `tx_count`, the stage is theirs once that many bytes have come, from whichever CTAs.
        """
        copies, counts = isinstance(self._signalled, TMABar), tx_count is None
        if not counts and (not copies or self._scope != "thread" or self._fence):
            raise CompileError('tx_count is for one thread that only copies, with full="tma"')
        if counts and copies and self._multicasts:
            raise CompileError("a stage cannot count other CTAs' copies: give it its tx_count")
        index = self.wait()
        if not counts:
            self._signalled.arrive(index, tx_count)
        stage = Stage(index, self._signalled.ptr_to([index]) if copies else None, counts)
        with self._holding(stage, self._arrive if counts else lambda _: None):
            yield stage

    @T.inline
    def tail(self) -> None:
        """Keeps this CTA alive until no other CTA of the cluster will arrive on its barriers."""
        if self._multicasts:
            for _ in range(self.state.depth):
                self._awaited.wait(self.state.stage, self.state.phase)
                self.state.advance()


class CpAsyncProducer(_Side):
    """A place in a pipeline, which `Pipeline.cp_async_producer` makes."""

    def acquire(self) -> contextlib.AbstractContextManager[Stage]:
        """Waits until the next stage is empty. The block's copies then fill it, with no wait."""
        return self._holding(Stage(self.wait()), self._arrive_after_copies)

    def _arrive_after_copies(self, index: Expr) -> None:
        arrive = T.ptx["cp.async.mbarrier.arrive.noinc.shared.b64"]
        T.evaluate(arrive(self._signalled.ptr_to([index])))


class PipelineConsumer(_Side):
    """A consumer's place in a pipeline, which `Pipeline.consumer` makes."""

    def __init__(self, pipeline: Pipeline, scope: Scope, fence: bool, lag: int) -> None:
        super().__init__(pipeline.full, pipeline.empty, 0, scope, fence)
        self._lag, self._ctas = constant(lag, "lag"), pipeline.multicast_ctas
        if self._lag > 1:
            raise CompileError(f"lag is 0 or 1, not {lag}")
        if self._lag >= pipeline.full.depth:
            raise CompileError("with lag=1 a consumer holds two stages, but this pipeline has one")
        if self._lag:
            self.held = T.local_scalar("int32")  # The stage that is not released yet, or -1.
            T.store(self.held, -1)

    @contextlib.contextmanager
    def acquire(self) -> Iterator[Stage]:
        """Waits until the next stage is full. The end of the block releases it or, with `lag=1`,
        the one before it."""
        with self._holding(Stage(self.wait()), self._hold if self._lag else self.release) as stage:
            yield stage

    def release(self, index: Expr | None = None) -> None:
        """Releases a stage that `wait` gave, or else the one that `lag=1` has left held, if any."""
        if index is not None:
            self._arrive(index, ctas=self._ctas)
        elif self._lag:
            self._hold(-1)

    def _hold(self, index: Int) -> None:
        self._arrive(T.max(self.held, 0), self.held >= 0, self._ctas)
        T.store(self.held, index)
