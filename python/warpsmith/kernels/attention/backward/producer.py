"""The two warps that hand out the main launch's work and load its operands."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import Sequence
from warpsmith.kernels.attention.backward.problem import Problem
from warpsmith.kernels.attention.backward.shared import Shared, Step, Tile
from warpsmith.kernels.attention.block_mask import CROSSED, HIDDEN
from warpsmith.lang.types import Bool, Buffer, Expr, Int


class TileOrder:
    """The order in which CTAs claim tiles. Make it on the host.

    It goes through a group of heads at a time, so that the running CTAs find Q, dO and dQ in L2.
    Within a group it goes by rising keys, which under a causal mask puts the longest tiles first.
    Here each entry of the arrays and each split counts as a head of its own.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, config, blocks = problem, problem.config, problem.k_blocks
        self.blocks = blocks.count if config.variant.packed else blocks.per_sequence
        self.per_entry = T.bind(problem.args.kv_heads * problem.splits)
        self.heads = T.bind(problem.args.K.shape[0] * self.per_entry)
        # Tiles of unequal length need two for each SM in a group, to even out.
        is_uneven = config.variant.bounded_right or config.variant.mask_mod is not None
        tiles = 2 * config.num_sms if is_uneven or config.deterministic else 1
        self.group = T.bind(T.min(T.ceildiv(tiles, T.max(self.blocks, 1)), self.heads))

    def tile_at(self, position: Expr) -> tuple[Expr, Expr]:
        """The number of the block of keys, and `kv_head * splits + split`."""
        heads, blocks, group = map(T.uint32, (self.heads, self.blocks, self.group))
        # Counted from the end, so that the last group, which must even out the CTAs, is a full one.
        back = T.bind(heads * blocks - 1 - T.uint32(position))
        after = T.bind(back // (group * blocks) * group)
        block, head = divmod(T.bind(back - after * blocks), T.min(group, heads - after))
        entry, head = divmod(T.bind(heads - 1 - after - head), T.uint32(self.per_entry))
        return T.bind(T.int32((entry + 1) * blocks - 1 - block)), T.bind(T.int32(head))


class Candidates:
    """The steps that the band leaves a tile: by falling queries, and for each, by rising heads.

    So the tiles of a head are at the same block of queries at about the same time.
    """

    def __init__(self, problem: Problem, sequence: Sequence, key: Int, split: Int) -> None:
        self.problem, tiling = problem, problem.config.tiling
        begin, end = sequence.mask.query_blocks(key, tiling.tile_n, tiling.tile_m)
        self.last = T.bind(end - 1 - (end - 1 - split) % problem.splits)
        self.blocks = T.bind((self.last - begin) // problem.splits + 1)
        self.count = T.bind(self.blocks * problem.args.group)

    def block(self, k: Int) -> Int:
        """The k-th block of queries."""
        return self.last - k * self.problem.splits


@T.meta_class
class Scheduler:
    """A warp that claims tiles from a counter, announces them, and loads their Q and dO."""

    def __init__(self, problem: Problem, shared: Shared, order: TileOrder, lane: Expr) -> None:
        self.problem, self.shared, self.order, self.lane = problem, shared, order, lane
        self.args, self.tiling = problem.args, problem.config.tiling
        self.tiles = shared.tile_pipe.producer(fence=False)
        self.queries = shared.q_pipe.producer()

    @T.inline
    def run(self) -> None:
        """Works until no tile is left."""
        while True:
            position = T.int32(0)
            if self.lane == 0:
                position = T.cuda.atomic_add(self.problem.next_tile.ptr_to([0]), 1)
            position = T.cuda.__shfl_sync(-1, position, 0, 32)
            if position >= self.problem.tiles:
                break
            self._run_tile(*self.order.tile_at(position))
        self._announce((-1,))

    @T.func
    def _run_tile(self, number: Expr, part: Expr) -> None:
        problem, args = T.meta_var((self.problem, self.args))
        kv_head, split = divmod(part, problem.splits)
        batch, sequence, key = problem.k_blocks.locate(number, problem.sequences())
        mask, slot = sequence.mask, number * self.order.per_entry + part
        candidates = Candidates(problem, sequence, key, split)
        tile = Tile(
            candidates.count,
            slot,
            batch,
            kv_head,
            key,
            sequence.kv_start,
            mask.q_length,
            mask.kv_length,
        )
        if problem.block_mask is not None:
            self._run_sparse_tile(tile, sequence, candidates)
            return
        self._announce(tile)
        if T.cuda.elect_sync() != 0:
            for k in range(candidates.blocks, unroll=False):
                for head in range(kv_head * args.group, (kv_head + 1) * args.group, unroll=False):
                    self._load(tile, sequence, candidates.block(k), head, False)

    @T.func
    def _run_sparse_tile(self, tile: Tile, sequence: Sequence, candidates: Candidates) -> None:
        """Leaves out the steps that `mask_mod` hides. The lanes look at 32 candidates at a time."""
        steps = 0
        for first in range(0, candidates.count, 32, unroll=False):
            state = self._state(tile, candidates, first + self.lane)
            steps += T.int32(T.popcount(T.cuda.ballot_sync(-1, state != HIDDEN)))
        self._announce(tile._replace(steps=steps))
        for first in range(0, candidates.count, 32, unroll=False):
            state = self._state(tile, candidates, first + self.lane)
            pending = T.cuda.ballot_sync(-1, state != HIDDEN)
            crossed = T.cuda.ballot_sync(-1, state == CROSSED)
            if T.cuda.elect_sync() != 0:
                while pending != 0:
                    bit = T.int32(T.cuda.ffs_u32(pending)) - 1
                    pending &= pending - 1
                    block, head = self._candidate(tile, candidates, first + bit)
                    self._load(tile, sequence, block, head, (crossed >> bit) & 1 != 0)

    def _candidate(self, tile: Tile, candidates: Candidates, number: Expr) -> tuple[Int, Int]:
        k, head = divmod(T.uint32(number), T.uint32(self.args.group))
        return candidates.block(T.int32(k)), tile.kv_head * self.args.group + T.int32(head)

    @T.func
    def _state(self, tile: Tile, candidates: Candidates, number: Expr) -> Int:
        assert self.problem.block_mask is not None
        if number >= candidates.count:
            return HIDDEN
        block, head = self._candidate(tile, candidates, number)
        return self.problem.block_mask.state(
            tile.batch, head, block, tile.key // self.tiling.tile_n
        )

    @T.func
    def _announce(self, tile: tuple[Int, ...]) -> None:
        if T.cuda.elect_sync() != 0:
            with self.tiles.acquire() as stage:
                _send(self.shared.tiles, stage.index, tile)

    @T.func
    def _load(self, tile: Tile, sequence: Sequence, block: Int, head: Int, crossed: Bool) -> None:
        problem, shared, tiling = T.meta_var((self.problem, self.shared, self.tiling))
        query = block * tiling.tile_m
        masked = crossed or sequence.mask.crosses(query, tiling.tile_m, tile.key, tiling.tile_n)
        if self.args.variant.score_mod is not None:  # On padding, it may give anything.
            masked = masked or query + tiling.tile_m > tile.q_length
        slot = (problem.q_blocks.first(tile.batch) + block) * self.args.heads + head
        row = sequence.q_start + query
        with self.queries.acquire() as stage:
            _send(shared.steps, stage.index, Step(masked, query, head, slot))
            for target, X in T.static([(shared.Q, self.args.Q), (shared.dO, problem.dO)]):
                rows = X[sequence.entry, head, row : row + tiling.tile_m, 0 : tiling.width]
                stage.copy(target[stage.index], rows)
            stage.copy(shared.stats[stage.index], problem.stats[slot])


@T.inline
def load_keys(problem: Problem, shared: Shared) -> None:
    """One thread loads K and V for each tile that has a step."""
    args, tiling = T.meta_var((problem.args, problem.config.tiling))
    tiles, stages = shared.tile_pipe.consumer(scope="thread"), shared.kv_pipe.producer()
    more = True
    while more:
        with tiles.acquire() as message:
            tile = shared.tile(message.index)
            more = tile.steps >= 0
            if tile.steps > 0:
                entry, row = shared.entry(tile), tile.kv_start + tile.key
                with stages.acquire() as stage:
                    for target, X in T.static([(shared.K, args.K), (shared.V, args.V)]):
                        rows = X[entry, tile.kv_head, row : row + tiling.tile_n, 0 : tiling.width]
                        stage.copy(target[stage.index], rows)


def _send(messages: Buffer, stage: Int, message: tuple[Int, ...]) -> None:
    for field, value in enumerate(message):
        T.buffer_store(messages, T.int32(value), [stage, field])
