"""Gluon kernels that reach the tcgen05 forms which plain Triton never chooses."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier


@gluon.jit
def tile(matrix, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    """Pointers to a whole row-major matrix, spread over the threads as LAYOUT says."""
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    columns = gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    return matrix + rows[:, None] * COLUMNS + columns[None, :]


@gluon.jit
def new_barrier():
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    return barrier


@gluon.jit
def round_trip(
    x,
    out,
    ROWS: gl.constexpr,
    COLUMNS: gl.constexpr,
    STRIDE: gl.constexpr,
    STORE: gl.constexpr,
    LOAD: gl.constexpr,
):
    """Stores to tensor memory in one shape and loads in another."""
    dtype: gl.constexpr = x.dtype.element_ty
    layout: gl.constexpr = blackwell.TensorMemoryLayout((ROWS, COLUMNS), STRIDE)
    stored: gl.constexpr = blackwell.get_tmem_reg_layout(dtype, (ROWS, COLUMNS), layout, 4, STORE)
    loaded: gl.constexpr = blackwell.get_tmem_reg_layout(dtype, (ROWS, COLUMNS), layout, 4, LOAD)
    memory = blackwell.allocate_tensor_memory(dtype, (ROWS, COLUMNS), layout)
    memory.store(gl.load(tile(x, ROWS, COLUMNS, stored)))
    gl.thread_barrier()
    gl.store(tile(out, ROWS, COLUMNS, loaded), memory.load(loaded))


@gluon.jit
def copy_and_wait(shared, memory):
    copied = new_barrier()
    blackwell.fence_async_shared()
    gl.thread_barrier()
    blackwell.tcgen05_copy(shared, memory)
    blackwell.tcgen05_commit(copied)
    mbarrier.wait(copied, 0)


@gluon.jit
def copy_from_shared(x, out, COLUMNS: gl.constexpr, SWIZZLE: gl.constexpr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, COLUMNS), 1)
    registers: gl.constexpr = blackwell.get_tmem_reg_layout(gl.float32, (128, COLUMNS), layout, 4)
    values = gl.load(tile(x, 128, COLUMNS, registers))
    shared = gl.allocate_shared_memory(
        gl.float32, (128, COLUMNS), gl.NVMMASharedLayout(SWIZZLE, 32), values
    )
    memory = blackwell.allocate_tensor_memory(gl.float32, (128, COLUMNS), layout)
    copy_and_wait(shared, memory)
    gl.store(tile(out, 128, COLUMNS, registers), memory.load(registers))


@gluon.jit
def to_shared(matrix, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    values = gl.load(tile(matrix, 128, COLUMNS, gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0])))
    return gl.allocate_shared_memory(values.dtype, (128, COLUMNS), LAYOUT, values)


@gluon.jit
def copied_scales(scales):
    """In shared memory, 16 bytes hold the four scales of rows r, r + 32, r + 64 and r + 96."""
    tiled: gl.constexpr = gl.SharedLinearLayout(
        [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
    )
    memory = blackwell.allocate_tensor_memory(
        gl.uint8, (128, 4), blackwell.TensorMemoryScalesLayout()
    )
    copy_and_wait(to_shared(scales, 4, tiled), memory)
    return memory


@gluon.jit
def matmul_with_copied_scales(a, a_scales, b_transposed, b_scales, c):
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 128), 1)
    registers: gl.constexpr = blackwell.get_tmem_reg_layout(gl.float32, (128, 128), layout, 4)
    left = to_shared(a, 128, gl.NVMMASharedLayout(128, 8))
    right = to_shared(b_transposed, 128, gl.NVMMASharedLayout(128, 8)).permute((1, 0))
    total = blackwell.allocate_tensor_memory(gl.float32, (128, 128), layout)
    done = new_barrier()
    blackwell.tcgen05_mma_scaled(
        left,
        right,
        total,
        copied_scales(a_scales),
        copied_scales(b_scales),
        "e4m3",
        "e4m3",
        use_acc=False,
    )
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(tile(c, 128, 128, registers), total.load(registers))


@gluon.jit
def transposing_round_trip(x, out):
    """Stores rows of bytes to shared memory, and loads them as B's fragments, which run down."""
    rows: gl.constexpr = gl.BlockedLayout([1, 16], [8, 4], [4, 1], [1, 0])
    fragments: gl.constexpr = gl.DotOperandLayout(
        1, gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8]), 4
    )
    values = gl.load(tile(x, 64, 64, rows))
    shared = gl.allocate_shared_memory(gl.uint8, (64, 64), gl.NVMMASharedLayout(64, 8), values)
    gl.store(tile(out, 64, 64, fragments), shared.load(fragments))


@gluon.jit
def two_cta_matmul(a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr):
    """Each CTA of the pair holds half of A's rows and half of B's columns."""
    a_registers: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], [[1, 0]])
    b_registers: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], [[0, 1]])
    a_layout: gl.constexpr = gl.NVMMASharedLayout(128, 16, cga_layout=[[1, 0]])
    b_layout: gl.constexpr = gl.NVMMASharedLayout(64, 16, cga_layout=[[0, 1]])
    layout: gl.constexpr = blackwell.TensorMemoryLayout((M // 2, N), 1, (2, 1), two_ctas=True)
    c_registers: gl.constexpr = blackwell.get_tmem_reg_layout(
        gl.float32, (M, N), layout, 4, cga_layout=[[1, 0]]
    )
    left = gl.allocate_shared_memory(
        gl.float16, (M, K), a_layout, gl.load(tile(a, M, K, a_registers))
    )
    right = gl.allocate_shared_memory(
        gl.float16, (K, N), b_layout, gl.load(tile(b, K, N, b_registers))
    )
    total = blackwell.allocate_tensor_memory(gl.float32, (M, N), layout)
    done = new_barrier()
    blackwell.fence_async_shared(cluster=True)
    blackwell.tcgen05_mma(left, right, total, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    gl.store(tile(c, M, N, c_registers), total.load(c_registers))
