"""Data through each path of the memory system and back, in the emulator and on a GPU."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T

RNG = np.random.default_rng(0)
TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


@pytest.mark.parametrize(
    "suffix, register, count, size",
    [
        ("u8", "uint32", 1, 1),
        ("b16", "uint16", 1, 2),
        ("b32", "uint32", 1, 4),
        ("b64", "uint64", 1, 8),
        ("v2.b32", "uint32", 2, 8),
        ("v4.b32", "uint32", 4, 16),
        ("b128", "uint128", 1, 16),
    ],
)
def test_loads_and_stores_of_every_width_through_shared_memory(
    device, suffix, register, count, size
):
    @T.prim_func
    def reverse(X: T.Buffer((64, size), "uint8"), Y: T.Buffer((64, size), "uint8")):
        T.device_entry()
        T.cta_id([1])
        i = T.thread_id([64])
        S = T.alloc_shared((64, size), "uint8")
        words = T.alloc_local((count,), register)
        value = [words[j] for j in range(count)]
        T.ptx[f"ld.global.{suffix}"](*value, X.ptr_to([i, 0]))
        T.ptx[f"st.shared.{suffix}"](S.ptr_to([i, 0]), *value)
        T.cuda.cta_sync()
        T.ptx[f"ld.shared.{suffix}"](*value, S.ptr_to([63 - i, 0]))
        T.ptx[f"st.global.{suffix}"](Y.ptr_to([i, 0]), *value)

    x, y = RNG.integers(0, 256, (64, size), "uint8"), np.zeros((64, size), "uint8")
    device.run(reverse, x, y)
    np.testing.assert_array_equal(y, x[::-1])


def test_atomics_give_every_thread_its_own_ticket(device):
    @T.prim_func
    def draw(Counter: T.Buffer((1,), "uint32"), Tickets: T.Buffer((4, 64), "uint32")):
        T.device_entry()
        cta = T.cta_id([4])
        i = T.thread_id([64])
        ticket = T.local_scalar("uint32")
        T.ptx.atom.global_.add.u32(ticket, Counter.ptr_to([0]), T.uint32(1))
        Tickets[cta, i] = ticket

    counter, tickets = np.zeros(1, "uint32"), np.zeros((4, 64), "uint32")
    device.run(draw, counter, tickets)
    assert (counter[0], sorted(tickets.flat)) == (256, list(range(256)))


def test_shuffles_sum_a_warp(device):
    @T.prim_func
    def total(X: T.Buffer((32,), "uint32")):
        T.device_entry()
        T.cta_id([1])
        lane = T.thread_id([32])
        mine = X[lane]
        other = T.local_scalar("uint32")
        for step in T.unroll(5):
            T.ptx.shfl.sync.bfly.b32(
                other, mine, T.uint32(1 << step), T.uint32(31), T.uint32(2**32 - 1)
            )
            mine += other
        X[lane] = mine

    x = RNG.integers(0, 1000, 32, "uint32")
    expected = x.sum()
    device.run(total, x)
    np.testing.assert_array_equal(x, expected)


def test_cp_async_over_a_symbolic_shape_fills_the_tail_with_zeros(device):
    @T.prim_func
    def pad(X: T.Buffer(("n",), "float32"), Y: T.Buffer(("rows", 128), "float32")):
        T.device_entry()
        row = T.cta_id([Y.shape[0]])
        i = T.thread_id([32])
        S = T.alloc_shared((128,), "float32")
        first = row * 128 + 4 * i
        count = T.max(0, T.min(4, X.shape[0] - first))
        source = X.ptr_to([first if count > 0 else 0])
        T.ptx.cp.async_.cg.shared.global_(S.ptr_to([4 * i]), source, 16, T.uint32(4 * count))
        T.ptx.cp.async_.wait_all()
        T.cuda.cta_sync()
        for j in T.unroll(4):
            Y[row, 32 * j + i] = S[32 * j + i]

    for n in (1, 301):
        x, y = RNG.random(n, "float32"), np.full((3, 128), np.nan, "float32")
        device.run(pad, x, y)
        np.testing.assert_array_equal(y.ravel(), np.pad(x, (0, 384 - n)))


def test_tma_loads_a_box_over_the_edge_and_stores_it_elsewhere(device):
    @T.prim_func
    def move(X: T.Buffer((20, 96), "float16"), to: T.TensorMap()):
        source: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
        T.call_packed(
            "runtime.cuTensorMapEncodeTiled", source, "float16", 2, X.data,
            96, 20, 192, 64, 16, 1, 1, 0, 3, 0, 0,
        )  # fmt: skip
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        S = T.alloc_shared((16, 64), "float16", align=1024)
        landed = T.alloc_shared((1,), "uint64")
        T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), T.uint32(1))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.ptr_to([0]), T.uint32(2048))
        T.ptx[TMA_LOAD](S.ptr_to([0, 0]), T.address_of(source), 48, 8, landed.ptr_to([0]))
        T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)
        T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"](
            T.address_of(to), 0, 0, S.ptr_to([0, 0])
        )
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group(0)

    x, y = RNG.random((20, 96)).astype("float16"), np.full((16, 64), np.nan, "float16")
    device.run(move, x, ws.TensorMap(y, (16, 64), swizzle=128))
    np.testing.assert_array_equal(y, np.pad(x[8:, 48:], ((0, 4), (0, 16))))


def test_ctas_of_a_cluster_read_each_others_shared_memory(device):
    @T.prim_func
    def rotate(X: T.Buffer((8, 32), "uint32")):
        T.device_entry()
        cta = T.cta_id([8])
        rank = T.cta_id_in_cluster([4])
        i = T.thread_id([32])
        S = T.alloc_shared((32,), "uint32")
        S[i] = X[cta, i]
        T.cuda.cluster_sync()
        there, value = T.local_scalar("uint32"), T.local_scalar("uint32")
        here = T.cuda.cvta_generic_to_shared(S.ptr_to([i]))
        T.ptx.mapa.shared__cluster.u32(there, here, T.uint32((rank + 1) % 4))
        T.ptx.ld.shared__cluster.u32(value, there)
        X[cta, i] = value
        T.cuda.cluster_sync()

    x = RNG.integers(0, 1000, (8, 32), "uint32")
    expected = np.roll(x.reshape(2, 4, 32), -1, axis=1).reshape(8, 32)
    device.run(rotate, x)
    np.testing.assert_array_equal(x, expected)


def test_a_cooperative_grid_meets_at_a_barrier(device):
    @T.prim_func
    def swap(X: T.Buffer((4,), "int32")):
        T.device_entry()
        cta = T.cta_id([4])
        T.thread_id([1])
        other = X[3 - cta]
        T.cuda.grid_sync()
        X[cta] = other

    x = np.arange(4, dtype="int32")
    device.run(swap.with_attr("tirx.kernel_launch_params", ["tirx.use_cooperative_launch"]), x)
    assert x.tolist() == [3, 2, 1, 0]


def with_shared_memory(dynamic_bytes):
    @T.prim_func
    def ends(X: T.Buffer((2,), "uint8")):
        T.device_entry()
        T.cta_id([1])
        i = T.thread_id([2])
        word = T.alloc_shared((4,), "uint8")
        S = T.alloc_buffer((dynamic_bytes,), "uint8", scope="shared.dyn")
        word[i] = X[i]
        S[dynamic_bytes - 1 - i] = X[i]
        T.cuda.cta_sync()
        X[i] = word[1 - i] + S[dynamic_bytes - 2 + i]

    return ends


def test_48_kib_of_dynamic_shared_memory_and_a_static_word(device):
    x = np.array([1, 2], "uint8")
    device.run(with_shared_memory(48 * 1024), x)
    assert x.tolist() == [4, 2]


def test_too_much_shared_memory_gives_needed_against_available():
    with pytest.raises(ws.CompileError, match=r"(?s)23\d\d\d\d.*232448"):
        ws.compile(with_shared_memory(227 * 1024 + 1), arch="sm_90a")
