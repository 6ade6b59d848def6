"""Three ways for a Hopper CTA's sums to reach C. Each warp looks after its own 16 rows.

The kernel calls `take` with each finished tile, `meanwhile` at every step of the next while its
products are in flight, and `finish` at the end.
"""

from __future__ import annotations

from typing import Any

from warpsmith import T
from warpsmith.kernels.gemm.hopper_tiling import Tiling
from warpsmith.kernels.gemm.product import Product, registers

TMA_STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"


@T.meta_class
class DirectEpilogue:
    """Stores from registers: for a C of any strides and type."""

    def __init__(self, product: Product, tiling: Tiling, slab: Any, lane: Any) -> None:
        self.product, self.tiling, self.slab, self.lane = product, tiling, slab, lane
        self.quads = tiling.n // 8

    def first_quad(self, row: Any, column: Any) -> tuple[Any, Any]:
        """Where this thread's sums start, in the tile at (row, column)."""
        return row + 16 * self.slab + self.lane // 4, column + self.lane % 4 * 2

    @T.inline
    def take(self, sums: Any, row: Any, column: Any) -> None:
        y, x = self.first_quad(row, column)
        self.product.scale(sums, 0, self.quads, y, x)
        self.product.store(sums, 0, self.quads, y, x)

    def meanwhile(self, step: Any, steps: Any) -> None:
        pass

    def finish(self) -> None:
        pass


class StagedEpilogue(DirectEpilogue):
    """Hands boxes of a 16-bit C to TMA through shared memory.

    With `tiling.overlap` the tensor cores wait only for the rounding: the halved tile stays in
    registers, and leaves a box at a time during the first steps of the next.
    """

    def __init__(
        self,
        pool: Any,
        product: Product,
        tiling: Tiling,
        slab: Any,
        lane: Any,
        map_c: Any,
        map_rest: Any,
    ) -> None:
        super().__init__(product, tiling, slab, lane)
        self.map_c, self.map_rest = map_c, map_rest
        self.boxes = -(-tiling.n // 64)
        self.staging = pool.alloc((tiling.m // 16, tiling.c_slots, 16 * 64), "uint16", align=1024)
        self.pairs = T.alloc_local((tiling.n // 4,), "uint32")
        self.corner = T.alloc_local((2,), "int32")  # of the rows in `pairs`
        self._hold_nothing()

    @T.inline
    def _hold_nothing(self) -> None:
        self.corner[0] = -1

    @T.inline
    def take(self, sums: Any, row: Any, column: Any) -> None:
        y, x = self.first_quad(row, column)
        self.product.scale(sums, 0, self.quads, y, x)
        for i in T.unroll(self.tiling.n // 4):
            self.product.pack(self.pairs[i], sums[2 * i], sums[2 * i + 1])
        self.corner[0] = row + 16 * self.slab
        self.corner[1] = column
        if not self.tiling.overlap:
            self._send_all()

    @T.inline
    def meanwhile(self, step: Any, steps: Any) -> None:
        if self.tiling.overlap and step < self.boxes and self.corner[0] >= 0:
            for box in T.unroll(self.boxes):
                if step == T.min(box, steps - 1):
                    self._send(box)

    @T.inline
    def finish(self) -> None:
        if self.tiling.overlap and self.corner[0] >= 0:
            self._send_all()
        # Shared memory must outlive the stores that read it.
        T.ptx.cp.async_.bulk.wait_group.read(0)

    @T.inline
    def _send_all(self) -> None:
        for box in T.unroll(self.boxes):
            self._send(box)

    @T.inline
    def _send(self, box: Any) -> None:
        """A box has 64 swizzled columns; what remains of the tile's width goes unswizzled."""
        if box == 0:
            T.ptx.cp.async_.bulk.wait_group.read(0)
        elif box >= self.tiling.c_slots:
            T.ptx.cp.async_.bulk.wait_group.read(self.tiling.c_slots - 1)
        T.cuda.warp_sync()
        if self.tiling.n % 64 != 0 and box == self.boxes - 1:
            self._store(self.map_rest, box, self.tiling.n % 64, 0)
        else:
            self._store(self.map_c, box, 64, self.lane % 8)

    @T.inline
    def _store(self, tensor_map: Any, box: Any, width: int, swizzle: Any) -> None:
        slot: T.let = box % self.tiling.c_slots
        for i in T.unroll(width // 16):
            element: T.let = self.lane % 16 * width + ((2 * i + self.lane // 16) ^ swizzle) * 8
            T.ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16(
                self.staging.ptr_to([self.slab, slot, element]),
                *registers(self.pairs, 16 * box + 4 * i, 4),
            )
        T.ptx["fence.proxy.async.shared::cta"]()
        T.cuda.warp_sync()
        if self.lane == 0:
            source = self.staging.ptr_to([self.slab, slot, 0])
            T.ptx[TMA_STORE](
                T.address_of(tensor_map), self.corner[1] + 64 * box, self.corner[0], source
            )
            T.ptx.cp.async_.bulk.commit_group()


class SplitEpilogue(DirectEpilogue):
    """Adds up the CTAs of a cluster, which each summed a part of K for the same tile.

    Each CTA owns some of the columns, and is sent everyone's sums for them. So there is no
    workspace in global memory, and the order of addition never changes.
    """

    def __init__(
        self, pool: Any, product: Product, tiling: Tiling, slab: Any, lane: Any, rank: Any
    ) -> None:
        super().__init__(product, tiling, slab, lane)
        self.rank = rank
        self.share = self.quads // tiling.splits
        self.inbox = pool.alloc((tiling.splits, self.share, 2 * tiling.m, 4), "float32", align=16)

    @T.inline
    def take(self, sums: Any, row: Any, column: Any) -> None:
        y, x = self.first_quad(row, column)
        thread: T.let = 32 * self.slab + self.lane
        T.ptx.barrier.cluster.wait.aligned()  # the kernel arrived at its start
        if y < self.product.m:
            for quad in T.unroll(self.quads):
                here = T.cuda.cvta_generic_to_shared(
                    self.inbox.ptr_to([self.rank, quad % self.share, thread, 0])
                )
                there = T.local_scalar("uint32")
                T.ptx.mapa.shared__cluster.u32(there, here, T.uint32(quad // self.share))
                T.ptx.st.shared__cluster.v4.f32(there, *registers(sums, 4 * quad, 4))
        # The loading warpgroup has left or is leaving, and a thread that left counts as arrived.
        T.cuda.cluster_sync()
        if y < self.product.m:
            total = T.alloc_local((4 * self.share,), "float32")
            part = T.alloc_local((4,), "float32")
            for quad in T.unroll(self.share):
                for sender in T.unroll(self.tiling.splits):
                    T.ptx.ld.shared.v4.f32(
                        *registers(part, 0, 4), self.inbox.ptr_to([sender, quad, thread, 0])
                    )
                    for i in T.unroll(4):
                        total[4 * quad + i] = (
                            part[i] if sender == 0 else total[4 * quad + i] + part[i]
                        )
            x += 8 * self.share * self.rank
            self.product.scale(total, 0, self.share, y, x)
            self.product.store(total, 0, self.share, y, x)
