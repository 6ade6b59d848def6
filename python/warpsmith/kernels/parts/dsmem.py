"""Messages between the CTAs of a cluster, through distributed shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from warpsmith import T
from warpsmith.lang import SMEMPool, TMABar
from warpsmith.lang.types import Bool, Expr, Int


@T.meta_class
class DsmemBuffer:
    """An array of `shape` messages, each of 1, 2 or 4 `floats`, that other CTAs write once.

    Each of `readers` threads says how many messages to `expect`, and `wait` blocks until all have
    arrived. This is faster than a cluster barrier, which also flushes every earlier store. A
    cluster barrier must come between the construction of the buffers and the first `send`.
    """

    def __init__(
        self, pool: SMEMPool, shape: Sequence[int], floats: int, readers: int, leader: Bool
    ) -> None:
        self.floats = floats
        self.smem = pool.alloc((*shape, floats), "float32", align=16)
        self.full_barrier = TMABar(pool, 1, leader=leader)
        self.full_barrier.init(readers)

    def expect(self, messages: Int) -> None:
        """Adds to the number of messages that this CTA waits for."""
        self.full_barrier.arrive(0, 4 * self.floats * messages)

    def send(self, rank: Int, index: Sequence[Int], values: Sequence[Expr]) -> None:
        """Stores a message at `index` in the buffer of the CTA with this rank in the cluster."""
        vector = f".v{self.floats}" if self.floats > 1 else ""
        store = T.ptx[f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{vector}.f32"]
        address = _in_cta(rank, self.smem.ptr_to([*index, 0]))
        T.evaluate(store(address, *values, _in_cta(rank, self.full_barrier.ptr_to([0]))))

    def wait(self) -> None:
        """Blocks until every expected message can be read."""
        T.evaluate(T.cuda.mbarrier_wait_acquire_cluster(self.full_barrier.ptr_to([0]), 0))

    def message(self, index: Sequence[Int]) -> list[Expr]:
        """The floats at `index`."""
        return [self.smem[(*index, i)] for i in range(self.floats)]


def _in_cta(rank: Int, pointer: Expr) -> Expr:
    remote = T.local_scalar("uint32")
    local = T.cuda.cvta_generic_to_shared(pointer)
    T.evaluate(T.ptx.mapa.shared__cluster.u32(remote, local, T.uint32(rank)))
    return remote
