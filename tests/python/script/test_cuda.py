"""T.cuda's functions, against NumPy."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T

LANES = np.arange(32)


def values(count, dtype):
    return np.random.default_rng(0).integers(-50, 50, count).astype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "float64"])
def test_shuffles_move_any_dtype(run_body, dtype):
    body = """
        out[0, tx] = T.cuda.__shfl_sync(0xFFFFFFFF, x[tx], 3, 8)
        out[1, tx] = T.cuda._shfl_xor_sync(T.cuda.__activemask(), x[tx], 5, 32)
        out[2, tx] = T.cuda.__shfl_up_sync(-1, x[tx], 2)
        out[3, tx] = T.cuda.__shfl_down_sync(T.uint32(0xFFFFFFFF), x[tx], 2, 32)
    """
    x = values(32, dtype)
    sources = [
        LANES // 8 * 8 + 3,
        LANES ^ 5,
        np.where(LANES < 2, LANES, LANES - 2),
        np.where(LANES < 30, LANES + 2, LANES),
    ]
    np.testing.assert_array_equal(
        run_body(body, 32, x=x, out=np.zeros((4, 32), dtype))["out"], x[sources,]
    )


def test_approximations_are_close(run_body):
    body = """
        out[0, tx] = T.cuda.exp2_approx(x[tx])
        out[1, tx] = T.cuda.tanh_approx(x[tx])
        out[2, tx] = T.cuda.rcp_approx(x[tx]) if tx > 0 else 0.0
    """
    x = np.linspace(-4, 4, 32, dtype="float32")
    out = run_body(body, 32, x=x, out=np.zeros((3, 32), "float32"))["out"]
    np.testing.assert_allclose(out, [2**x, np.tanh(x), (LANES > 0) / x], rtol=2**-10)


def test_votes(run_body):
    body = """
        out[0, tx] = T.cuda.ballot_sync(-1, tx % 3 == 0)
        out[1, tx] = T.cuda.any_sync(-1, tx == 31) + 2 * T.cuda.all_sync(-1, tx < 31)
        out[2, tx] = T.cuda.reduce_add_sync_u32(-1, tx) + T.cuda.reduce_min_sync_u32(-1, tx + 4)
        out[3, tx] = T.cuda.syncthreads_or(tx == 7) + 2 * T.cuda.syncthreads_and(tx)
        out[4, tx] = T.cuda.warp_sum(T.cuda.elect_sync())
        out[5, tx] = T.cuda.ffs_u32(40) + T.cuda.thread_rank() - T.cuda.mov_sreg(32, "laneid")
    """
    out = run_body(body, 32, out=np.zeros((6, 32), "uint32"))["out"]
    assert out.T.tolist() == [[0x49249249, 1, 500, 1, 1, 4]] * 32


@pytest.mark.parametrize("name", ["sum", "max", "min"])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_reductions_reach_every_thread(run_body, name, dtype):
    body = f"""
        scratch = T.alloc_shared((4,), "{dtype}")
        out[0, tx] = T.cuda.warp_{name}(x[tx], width=8)
        out[1, tx] = T.cuda.cta_{name}(x[tx], 4, scratch.ptr_to([0]))
    """
    x = values(128, dtype)
    out = run_body(body, 128, x=x, out=np.zeros((2, 128), dtype))["out"]
    reduce = getattr(np, name)
    np.testing.assert_array_equal(
        out, [reduce(x.reshape(16, 8), axis=1).repeat(8), np.full(128, reduce(x))]
    )


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_atomics_return_the_old_value(run_body, dtype):
    body = """
        old[tx] = T.cuda.atomic_add(x.ptr_to([0]), 2)
        T.cuda.atomic_cas(x.ptr_to([1]), tx + 40, 1)
        T.cuda.atomic_cas(x.ptr_to([2]), tx + 100, 1)
    """
    result = run_body(body, 32, x=np.array([0, 50, 50], dtype), old=np.zeros(32, dtype))
    assert result["x"].tolist() == [64, 1, 50]
    assert sorted(result["old"].tolist()) == list(range(0, 64, 2))


def test_packed_pairs_put_the_first_value_low(run_body):
    body = """
        pair = T.cuda.make_float2(x[0], x[1])
        brain = T.cuda.float22bfloat162_rn_from_float2(pair)
        other = T.cuda.float22bfloat162_rn(x[2], x[3])
        words[0], words[1], words[2] = brain, T.cuda.hmin2(brain, other), T.cuda.hmax2(brain, other)
        words[3] = T.cuda.fp8x4_e4m3_from_float4(x[0], x[1], x[2], x[3])
        T.cuda.float8tohalf8(x.data, halves.data)
        T.cuda.half8tofloat8(halves.data, back.data)
        wide = T.cuda.bfloat1622float2(brain)
        back[8], back[9] = T.cuda.float2_x(wide), T.cuda.float2_y(wide)
    """
    x = np.array([1.01, -2.7, 3.3, -4.9, 0.1, 6e4, 1e-3, 8.0], "float32")
    result = run_body(
        body,
        x=x,
        words=np.zeros(4, "uint32"),
        halves=np.zeros(8, "float16"),
        back=np.zeros(10, "float32"),
    )
    brain = x.astype("bfloat16")
    np.testing.assert_array_equal(result["words"][:3].view("bfloat16"), brain[[0, 1, 0, 3, 2, 1]])
    np.testing.assert_array_equal(
        result["words"][3:].view("uint8"), x[:4].astype("float8_e4m3fn").view("uint8")
    )
    np.testing.assert_array_equal(result["back"], [*x.astype("float16"), *map(float, brain[:2])])


def test_read_only_loads(run_body):
    body = """
        T.cuda.ldg(x.ptr_to([4]), "float32", dst=[out.ptr_to([k]) for k in (3, 2, 1, 0)], vec="v4")
        out[4] = T.cuda.ldg(x.ptr_to([1]), "float32")
    """
    out = run_body(body, x=np.arange(8, dtype="float32"), out=np.zeros(5, "float32"))["out"]
    assert out.tolist() == [7, 6, 5, 4, 1]


def test_descriptor_fields(run_body):
    body = """
        T.cuda.wgmma.encode_matrix_descriptor(out.ptr_to([0]), T.uint32(0x400), 5, 64, 3)
        T.cuda.tcgen05.encode_matrix_descriptor(out.ptr_to([1]), T.uint32(0x400), ldo=5, sdo=64, swizzle=tx + 1)
        out[2] = T.cuda.get_tmem_addr(0x0001FFFF, 2, 3)
        descriptor: T.uint32 = 0xFFFFFFFF
        T.cuda.runtime_instr_desc(T.address_of(descriptor), 1)
        out[3] = descriptor
    """
    fields = 0x40 | 5 << 16 | 64 << 32
    out = run_body(body, out=np.zeros(4, "uint64"))["out"]
    assert out.tolist() == [fields | 1 << 62, fields | 1 << 46 | 6 << 61, 0x00030002, 0xBFFFFFDF]


def test_raw_cuda_sees_nvidias_types_and_may_write_by_reference(run_body):
    source = """
        __device__ half2 pair_up(half* halves, float4 scale, int& calls) {
          ++calls;
          return __hmul2(*(half2*)halves, __floats2half2_rn(scale.x, scale.w));
        }
    """
    body = """
        pair_up = 4
        h[2:4] = T.cuda.func_call("pair_up", h.data, x[0:4:1], pair_up, source_code=source, return_type="float16x2")
        x[0] = pair_up
    """
    result = run_body(
        body,
        names={"source": source},
        h=np.array([1, 2, 0, 0], "float16"),
        x=np.array([3, 0, 0, 5], "float32"),
    )
    assert result["h"].tolist() == [1, 2, 3, 10]
    assert result["x"][0] == 5


def test_raw_cuda_has_the_names_that_nvcc_would_give_it(run_body):
    source = """
    __device__ void fill(float* x) {
      uint word;
      __asm__ __volatile__("mov.u32 %0, %1;" : "=r"(word) : "n"(UINT8_MAX));
      x[0] = word + (uintptr_t)x % sizeof(uchar);
      x[1] = CUDART_INF_F;
    }
    """
    body = 'T.cuda.func_call("fill", x.data, source_code=source)'
    x = run_body(body, names={"source": source}, x=np.zeros(2, "float32"))["x"]
    assert x.tolist() == [255, np.inf]


def test_a_grid_barrier_orders_every_cta(device):
    @T.prim_func
    def rotate(x: T.Buffer((4, 32), "int32")):
        bx = T.cta_id([4])
        tx = T.thread_id([32])
        for _ in range(3):
            next_value = x[(bx + 1) % 4, tx]
            T.cuda.grid_sync()
            x[bx, tx] = next_value
            T.cuda.grid_sync()

    x = np.arange(128, dtype="int32").reshape(4, 32)
    expected = np.roll(x, -3, axis=0)
    device.run(rotate, x)
    np.testing.assert_array_equal(x, expected)


def test_a_shared_word_is_read_again_after_a_barrier_wait(run_body):
    body = """
        word = T.shared_scalar("int32")
        bar = T.alloc_shared((1,), "uint64")
        if tx == 0:
            word = 1
            T.ptx.mbarrier.init.shared.b64(bar.data, 1)
        T.cuda.cta_sync()
        before = word
        T.cuda.cta_sync()
        if tx == 32:
            word = 2
            T.ptx.mbarrier.arrive.shared.b64(bar.data)
        T.cuda.mbarrier_wait(bar.data, 0)
        out[tx] = before * 10 + word
    """
    assert set(run_body(body, 64, out=np.zeros(64, "int32"))["out"]) == {12}


def test_a_failed_assert_traps():
    @T.prim_func
    def kernel(n: T.int32):
        T.thread_id([1])
        assert n > 0

    exe = ws.compile(kernel, arch="sm_80")
    exe.emulate(1)
    with pytest.raises(ws.EmulationError) as error:
        exe.emulate(0)
    assert error.value.kind == "trap"


def test_a_reduction_may_be_the_argument_of_a_math_function(run_body):
    x = np.full(32, 2, "float32")
    result = run_body("x[tx] = T.sqrt(T.cuda.warp_sum(x[tx]))", threads=32, x=x)
    assert (result["x"] == 8).all()
