"""C = gelu(A @ B.T + bias) for Hopper, with the bias and the activation applied in registers.

Each CTA is one warpgroup with a 64 x 128 tile of C. TMA fills the edges of its operands with zeros
and clips the result, so any m, and any n and k that are multiples of 8, will do.
"""

from warpsmith import T, Tx
from warpsmith.lang import PipelineState, TMABar
from warpsmith.layout import wgmma_fragment_layout

TILE_M, TILE_N, TILE_K = 64, 128, 64
STAGES = 3


def gelu(x):
    return 0.5 * x * (1.0 + T.erf(x * 0.5**0.5))


@T.prim_func
def gemm_bias_gelu(
    A: T.Buffer(("m", "k"), "bfloat16"),
    B: T.Buffer(("n", "k"), "bfloat16"),
    bias: T.Buffer(("n",), "float32"),
    C: T.Buffer(("m", "n"), "bfloat16"),
):
    steps = T.ceildiv(k, TILE_K)
    T.device_entry()
    tile_m, tile_n = T.cta_id([T.ceildiv(m, TILE_M), T.ceildiv(n, TILE_N)])
    T.warpgroup_id([1])
    thread = T.thread_id_in_wg([128])
    row, column = tile_m * TILE_M, tile_n * TILE_N

    pool = T.SMEMPool()
    As = pool.alloc_tcgen05_mma_AB((STAGES, TILE_M, TILE_K), "bfloat16")
    Bs = pool.alloc_tcgen05_mma_AB((STAGES, TILE_N, TILE_K), "bfloat16")
    Cs = pool.alloc_tcgen05_mma_AB((TILE_M, TILE_N), "bfloat16")
    landed = TMABar(pool, STAGES)
    pool.commit()
    landed.init(1)
    T.ptx.fence.proxy.async_()
    T.cuda.cta_sync()

    @T.inline
    def fetch(step):
        if thread == 0 and step < steps:
            stage, first = step % STAGES, step * TILE_K
            landed.arrive(stage, (TILE_M + TILE_N) * TILE_K * 2)
            tma = {"dispatch": "tma_auto", "mbar": landed.ptr_to([stage])}
            Tx.copy_async(As[stage], A[row : row + TILE_M, first : first + TILE_K], **tma)
            Tx.copy_async(Bs[stage], B[column : column + TILE_N, first : first + TILE_K], **tma)

    for step in T.unroll(STAGES):
        fetch(step)

    # The sums start as the bias. In wgmma's layout, four lanes share each run of eight columns.
    layout = wgmma_fragment_layout("D", (TILE_M, TILE_N), "float32")
    sums = T.alloc_local((TILE_M, TILE_N), "float32", layout=layout)
    mine = sums.local()
    for i in T.unroll(TILE_N // 2):
        j = column + i // 4 * 8 + thread % 4 * 2 + i % 2
        mine[i] = bias[j] if j < n else 0.0

    at = PipelineState(STAGES, phase=0)
    for step in range(steps):
        landed.wait(at.stage, at.phase)
        Tx.wg.gemm_async(sums, As[at.stage], Bs[at.stage], accum=True)
        T.ptx.wgmma.commit_group.sync.aligned()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        T.cuda.cta_sync()  # Every warp has finished with the stage before it is refilled.
        fetch(step + STAGES)
        at.advance()

    for i in T.unroll(TILE_N // 2):
        mine[i] = gelu(mine[i])
    rounded = T.alloc_cast_frag(sums, "bfloat16")
    Tx.wg.cast(rounded, sums)
    Tx.wg.copy(Cs, rounded)
    T.ptx.fence.proxy.async_()
    T.cuda.cta_sync()
    if thread == 0:
        Tx.copy_async(C[row : row + TILE_M, column : column + TILE_N], Cs, dispatch="tma_auto")
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group(0)
