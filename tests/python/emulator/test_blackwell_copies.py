"""Tensor copies and launch control that only Blackwell has. Expected values follow the manual."""

import numpy as np
import pytest

import warpsmith as ws

PRELUDE = r"""
struct alignas(64) Map { char bytes[128]; };
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define LOAD(form) \
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" form
__device__ unsigned at(const void* pointer) { return __cvta_generic_to_shared(pointer); }
__device__ void meet() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }
__device__ void expect(unsigned barrier, int bytes) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(barrier), "r"(bytes));
}
__device__ void wait(unsigned barrier, int parity) {
    PTX("{.reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L;}",
        "r"(barrier), "r"(parity));
}
__device__ void drain() { PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"); }
extern "C" __global__ void k(const __grid_constant__ Map map, unsigned char* out) {
    __shared__ alignas(1024) unsigned char tile[512];
    __shared__ long long barrier;
    unsigned full = at(&barrier);
    PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(full));
    meet();
"""


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, "uint8")


@pytest.fixture
def run(device):
    def run(body, tensor_map, size, **options):
        out = np.zeros(size, "uint8")
        source = PRELUDE + body + "}"
        device.run_cuda(source, "k", [tensor_map, out], arch="sm_100a", block=(1,), **options)
        return out

    return run


def test_gather4_takes_any_four_rows_and_zeros_for_a_missing_one(run):
    body = """
        expect(full, 128);
        PTX(LOAD(".tile::gather4") " [%0], [%1, {16, 5, 0, 99, 5}], [%2];",
            "r"(at(tile)), "l"(&map), "r"(full));
        wait(full, 0);
        memcpy(out, tile, 128);"""
    array = noise(8, 64)
    expected = array[[5, 0, 0, 5], 16:48] * [[1], [1], [0], [1]]
    np.testing.assert_array_equal(run(body, ws.TensorMap(array, (1, 32)), 128), expected.ravel())


def test_scatter4_writes_four_rows(run):
    body = """
        for (int i = 0; i < 64; ++i) tile[i] = i + 1;
        PTX("fence.proxy.async;");
        PTX("cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group"
            " [%0, {16, 3, 1, 6, 0}], [%1];", "l"(&map), "r"(at(tile)));
        drain();"""
    array, expected = np.zeros((2, 8, 32), "uint8")
    expected[[3, 1, 6, 0], 16:] = np.arange(1, 65).reshape(4, 16)
    run(body, ws.TensorMap(array, (1, 16)), 1)
    np.testing.assert_array_equal(array, expected)


def test_both_blocks_of_a_pair_can_signal_the_leader(run):
    body = """
        if (blockIdx.x == 0) expect(full, 128);
        PTX(LOAD(".cta_group::2") " [%0], [%1, {0, %2}], [%3];",
            "r"(at(tile)), "l"(&map), "r"(2 * blockIdx.x), "r"(full & 0xFEFFFFFF));
        if (blockIdx.x == 0) wait(full, 0);
        meet();
        memcpy(out + 64 * blockIdx.x, tile, 64);"""
    array = noise(4, 32)
    out = run(body, ws.TensorMap(array, (2, 32)), 128, grid=(2,), cluster=(2,))
    np.testing.assert_array_equal(out, array.ravel())


def narrow_map(array, driver_type):
    """Two rows of 128 values."""
    numbers = 128, 2, array.strides[0], 128, 2, 1, 1, 0, 0, 0, 0, driver_type
    return ws.TensorMap.from_numbers("uint8", 2, array, *numbers)


@pytest.mark.parametrize("driver_type, used, pitch", [(13, 8, 8), (14, 8, 16), (15, 12, 16)])
def test_sixteen_narrow_values_are_padded_as_their_type_says(run, driver_type, used, pitch):
    body = f"""
        expect(full, {16 * used});
        PTX(LOAD("") " [%0], [%1, {{0, 0}}], [%2];", "r"(at(tile)), "l"(&map), "r"(full));
        wait(full, 0);
        for (int i = 0; i < 16; ++i) memcpy(out + {used} * i, tile + {pitch} * i, {used});"""
    array = noise(2, 8 * used)
    np.testing.assert_array_equal(
        run(body, narrow_map(array, driver_type), array.size), array.ravel()
    )


def test_a_store_packs_six_bit_values(run):
    body = """
        for (int i = 0; i < 256; ++i) tile[i] = i;
        PTX("fence.proxy.async;");
        PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];",
            "l"(&map), "r"(at(tile)));
        drain();"""
    array = np.zeros((2, 96), "uint8")
    run(body, narrow_map(array, 15), 1)
    packed = sum(i % 64 << 6 * i for i in range(256))
    assert array.tobytes() == packed.to_bytes(192, "little")


@pytest.mark.parametrize("seed", range(3))
def test_launch_control_has_every_block_done_once(run, seed):
    body = """
        int rank = blockIdx.x % 2, first = blockIdx.x - rank;
        for (int lap = 0, stolen = 1; stolen; ++lap) {
            out[first + rank] += 1;
            expect(full, 16);
            meet();
            if (rank == 0)
                PTX("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
                    ".multicast::cluster::all.b128 [%0], [%1];", "r"(at(tile)), "r"(full));
            wait(full, lap % 2);
            asm volatile("{.reg .b128 r; .reg .pred p; ld.shared.b128 r, [%2];"
                "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r;"
                "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, r;"
                "selp.b32 %0, 1, 0, p;}" : "=r"(stolen), "=r"(first) : "r"(at(tile)) : "memory");
            PTX("fence.proxy.async;");
        }"""
    out = run(body, bytes(128), 60, grid=(60,), cluster=(2,), seed=seed)
    assert out.tolist() == [1] * 60
