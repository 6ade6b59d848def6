"""`ws.emulator.Device`: addresses and module variables that last from one launch to the next."""

import ctypes
import functools
import weakref

import numpy as np
import pytest

import warpsmith as ws

from .cuda_cases import PRELUDE

SOURCE = r"""
#define KERNEL extern "C" __global__ void
struct Job { const int* from; int* to; int count; };
struct Tiles { Map map; int* to; };
__device__ int counter = 40;
__device__ int* remembered;
__device__ int table[2] = {5, 6};
__constant__ int factor = 2;
__device__ __noinline__ int negate(int x) { return -x; }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ int (*chosen)(int);

KERNEL copy(Job job) { if (threadIdx.x < job.count) job.to[threadIdx.x] = job.from[threadIdx.x]; }
KERNEL gather(int** rows, int* out) { out[threadIdx.x] = rows[threadIdx.x][1]; }
KERNEL count() { counter += factor; }
KERNEL remember(int* array) { remembered = array; }
KERNEL remember_table() { remembered = table; }
KERNEL recall(int* out) { out[0] = counter; out[1] = remembered[1]; }
KERNEL choose() { chosen = square; }
KERNEL apply(int* x) { if (x[1] == 1) chosen = negate; if (x[1] == 2) chosen = square; x[0] = chosen(x[0]); }

__device__ void load_tile(const Map* map, int* out) {
  __shared__ alignas(128) int tile[16];
  __shared__ Barrier full;
  INIT(full, 1);
  PROXY_FENCE();
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%2], 64;"
      "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {16}], [%2];",
      AT(tile), "l"(map), AT(&full));
  WAIT(full, 0);
  for (int i = 0; i < 16; ++i) out[i] = tile[i];
}
KERNEL map_in_struct(const __grid_constant__ Tiles tiles) { load_tile(&tiles.map, tiles.to); }
KERNEL maps_in_array(const Map* maps, int* out) { load_tile(maps + blockIdx.x, out + 16 * blockIdx.x); }
"""
JOB = np.dtype([("from", "u8"), ("to", "u8"), ("count", "i4")], align=True)


class Job(ctypes.Structure):
    _fields_ = (("source", ctypes.c_uint64), ("to", ctypes.c_uint64), ("count", ctypes.c_int))


@functools.cache
def ptx():
    return ws.nvrtc.compile_ptx(PRELUDE + SOURCE, "sm_90a")


@pytest.fixture
def gpu():
    return ws.emulator.Device("sm_90a")


def run(gpu, entry, *args, threads=1, **options):
    gpu.launch(ptx(), entry, args, block=(threads,), **options)


def fault(gpu, entry, *args, **options):
    with pytest.raises(ws.EmulationError) as caught:
        run(gpu, entry, *args, **options)
    return caught.value


def numbers(count):
    return np.arange(count, dtype="int32")


@pytest.mark.parametrize("pack", [Job, lambda *fields: np.array(fields, JOB)[()]])
def test_pointers_in_a_struct(gpu, pack):
    source, out = numbers(8), np.zeros(8, "int32")
    run(gpu, "copy", pack(gpu.address_of(source[2:]), gpu.address_of(out), 5), threads=8)
    assert out.tolist() == [2, 3, 4, 5, 6, 0, 0, 0]


def test_pointers_in_an_array_and_as_arguments(gpu):
    rows, out = [numbers(2) * 7, *numbers(6).reshape(3, 2)], np.zeros(4, "int32")
    pointers = np.array([gpu.address_of(row) for row in rows], "uint64")
    run(gpu, "gather", pointers, gpu.address_of(out), threads=4)
    assert out.tolist() == [7, 1, 3, 5]
    with pytest.raises(ws.ArgumentError, match="no fixed size"):
        run(gpu, "gather", pointers, 12)


def test_tensor_maps_in_a_struct_and_in_an_array(gpu):
    a, b, out = numbers(64), -numbers(64), np.zeros(32, "int32")
    maps = [gpu.encode(ws.TensorMap(array, (16,))) for array in (a, b)]
    run(gpu, "map_in_struct", maps[1] + gpu.address_of(out).to_bytes(64, "little"))
    assert (out[:16] == b[16:32]).all()
    run(gpu, "maps_in_array", np.frombuffer(b"".join(maps), "uint8").copy(), out, grid=(2,))
    assert (out == np.concatenate([a[16:32], b[16:32]])).all()


def test_views_of_one_array_keep_their_distances_in_any_order(gpu):
    whole = numbers(64)
    tail = gpu.address_of(whole[40:])
    strided = np.lib.stride_tricks.as_strided(whole[3:], (2,), (8,))
    others = whole, whole[::-1], strided, np.frombuffer(memoryview(whole)[8:], "int32")
    assert [gpu.address_of(view) - tail for view in others] == [-160, 92, -148, -128]
    assert gpu.address_of(whole) % 256 == 0


def test_reports_use_the_names_given(gpu):
    source, out = numbers(4), np.zeros(8, "int32")
    job = Job(gpu.address_of(source, "weights"), gpu.address_of(out), 5)
    error = fault(gpu, "copy", job, threads=8)
    assert (error.kind, error.buffer) == ("out_of_bounds", "weights")
    assert "byte 16 of `weights`, which has 16 bytes" in str(error)
    pointers = np.array([gpu.address_of(source)] * 2, "uint64")
    assert fault(gpu, "gather", pointers, out[:1].copy(), threads=2, names=["p", "y"]).buffer == "y"
    assert fault(gpu, "gather", pointers, numbers(3), threads=3).buffer == "argument 0"


def test_an_argument_is_bounded_by_its_view_whatever_earlier_launches_had(gpu):
    source, out = numbers(2), np.zeros(4, "int32")
    pointers = np.array([gpu.address_of(source)] * 4, "uint64")
    run(gpu, "gather", pointers, out, threads=4)
    assert fault(gpu, "gather", pointers, out[:3], threads=4).kind == "out_of_bounds"


def test_an_array_is_not_kept_alive_and_a_later_use_is_reported(gpu):
    source, out = numbers(4), np.zeros(4, "int32")
    job, watch = Job(gpu.address_of(source, "gone"), gpu.address_of(out), 4), weakref.ref(source)
    del source
    assert watch() is None
    successor = numbers(4)
    assert gpu.address_of(successor) != job.source
    assert "`gone (freed)`" in str(fault(gpu, "copy", job))


def test_addresses_never_run_out_while_arrays_die(gpu):
    assert len({gpu.address_of(np.zeros(1)) for _ in range(2000)}) < 300


def test_module_variables_last_and_are_shared_by_the_module_s_kernels(gpu):
    array, out = numbers(4) + 10, np.zeros(2, "int32")
    gpu.variable(ptx(), "factor", "int32")[0] = 3
    run(gpu, "count")
    run(gpu, "remember", array)
    run(gpu, "count")
    run(gpu, "recall", out)
    assert out.tolist() == [46, 11]
    run(gpu, "remember_table")
    run(gpu, "recall", out)
    assert out.tolist() == [46, 6]
    assert gpu.variable(ptx(), "counter", "int32")[0] == 46
    assert gpu.variable(ptx() + "\n", "counter", "int32")[0] == 40
    assert ws.emulator.Device("H200").variable(ptx(), "counter", "int32")[0] == 40


def test_a_function_has_one_address_in_all_kernels(gpu):
    x = np.array([7, 0], "int32")
    run(gpu, "choose")
    run(gpu, "apply", x)
    assert x[0] == 49


def test_a_launch_that_is_run_again_for_its_checks_changes_a_variable_once(gpu):
    assert fault(gpu, "count", grid=(3,), check="strict").kind == "race"
    assert gpu.variable(ptx(), "counter", "int32")[0] == 46


@pytest.mark.parametrize(
    "action, words",
    [
        (lambda gpu: ws.emulator.Device("GTX 8800"), "H100"),
        (lambda gpu: gpu.address_of([1, 2]), "NumPy array"),
        (lambda gpu: gpu.address_of(np.array([None])), "Python objects"),
        (lambda gpu: gpu.encode(numbers(4)), "TensorMap"),
        (lambda gpu: gpu.variable(ptx(), "absent"), "absent"),
        (lambda gpu: run(ws.emulator.Device("sm_80"), "count"), "cannot run code for sm_90a"),
    ],
)
def test_mistakes_are_refused(gpu, action, words):
    with pytest.raises(ws.ArgumentError, match=words):
        action(gpu)
