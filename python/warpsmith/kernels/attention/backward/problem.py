"""The arrays of one backward pass, and the workspaces that its launches share."""

from __future__ import annotations

from warpsmith import T
from warpsmith.kernels.attention.args import AttentionArgs
from warpsmith.kernels.attention.backward.config import BackwardConfig, count_splits
from warpsmith.kernels.attention.block_mask import BlockMask
from warpsmith.kernels.attention.query_blocks import KeyBlocks, QueryBlocks
from warpsmith.lang.types import Buffer, Expr, Int

LSE, DELTA = 0, 1  # the rows of a block's statistics
# Float32 sums lie in memory in squares with this side. Each is in the order of an accumulator's
# registers, (warps, vectors, lanes, elements), in which a warp's accesses are contiguous.
CHUNK = 64
CHUNK_SHAPE = (4, 8, 32, 4)


class Problem:
    """Matches the parameters that the forward pass lacks, on the host.

    `stats` and `dq_acc` have an entry for each block of queries of each head. A *tile* is the work
    on one block of keys of one head, or one of `splits` parts of it: part s takes the blocks of
    queries that leave the remainder s, and its sums go to `dk_parts` and `dv_parts`.
    """

    def __init__(
        self,
        config: BackwardConfig,
        args: AttentionArgs,
        of_outputs: tuple[Expr, Expr, Expr, Expr | None],
        gradients: tuple[Expr, Expr, Expr],
    ) -> None:
        self.config, self.args, tiling = config, args, config.tiling
        out, grad, lse, grad_lse = of_outputs
        self.Out, self.dO = (_in_vectors(args.match(x, args.Q.shape)) for x in (out, grad))
        self.lse = args.match_lse(lse)
        self.grad_lse = None if grad_lse is None else args.match_lse(grad_lse)
        self.dQ = _in_vectors(args.match(gradients[0], args.Q.shape))
        self.dK, self.dV = (_in_vectors(args.match(x, args.K.shape)) for x in gradients[1:])

        self.q_blocks = QueryBlocks(args, tiling.tile_m)
        self.k_blocks = KeyBlocks(args, tiling.tile_n)
        self.splits: Int = 1
        if config.splits_queries:
            self.splits = T.bind(count_splits(config, args.Q.shape, args.K.shape))
        self.tiles = T.bind(self.splits * args.kv_heads * self.k_blocks.count)
        q_blocks = T.bind(self.q_blocks.count * args.heads)
        self.stats = T.workspace((q_blocks, 2, tiling.tile_m), "float32")
        self.dq_chunks = chunks_of(tiling.tile_m, config.head_dim)
        self.dq_acc = T.workspace((q_blocks, len(self.dq_chunks), *CHUNK_SHAPE), "float32")
        if config.splits_queries:
            shape = (self.tiles, len(chunks_of(tiling.tile_n, tiling.width)), *CHUNK_SHAPE)
            self.dk_parts, self.dv_parts = (T.workspace(shape, "float32") for _ in range(2))
        # P is kept as P * 2**shift, since float16 would flush a long row's small weights. With
        # a slope of the user's, that could overflow.
        is_bounded = args.scores.score_mod is None or not args.scores.has_slope
        self.shift = 8 if config.dtype == "float16" and is_bounded else 0
        self.next_tile = T.workspace((1,), "int32")
        if config.deterministic:
            self.progress = T.workspace((self.tiles, 4), "int32", zeroed=True)
        self.sequence_count = T.workspace((1,), "int32") if args.variant.packed else None
        self.block_mask = None
        if args.mask_mod is not None:
            self.block_mask = BlockMask(args, tiling.tile_m, tiling.tile_n)

    def sequences(self) -> Int:
        """The number of sequences. Packed ones are counted by the first launch."""
        return self.args.batches if self.sequence_count is None else self.sequence_count[0]


def _in_vectors(X: Buffer) -> Buffer:
    """X, with strides that show the compiler that its rows start at multiples of 16 bytes."""
    _check_strides(X)
    strides = [T.bind(stride // 8) * 8 for stride in X.strides[:3]]
    return T.decl_buffer(X.shape, X.dtype, X.data, (*strides, 1), layout=None)


@T.inline
def _check_strides(X: Buffer) -> None:
    for extent, stride in T.static(zip(X.shape[:3], X.strides, strict=False)):
        assert extent <= 1 or X.shape[2] == 0 or stride % 8 == 0, (
            "rows start at multiples of 16 bytes"
        )


def chunks_of(rows: int, columns: int) -> list[tuple[int, int]]:
    """The first row and column of each chunk of a block."""
    return [(i, j) for i in range(0, rows, CHUNK) for j in range(0, columns, CHUNK)]


def vectors_of(acc: Buffer) -> Buffer:
    """A thread's part of an accumulator, as (chunks, vectors, elements)."""
    return acc.local(-1, CHUNK_SHAPE[1], CHUNK_SHAPE[3])
