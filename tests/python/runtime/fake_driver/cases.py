"""What reaches the driver. test_fake_driver.py runs these with libcuda.c in its place."""

import ctypes
import gc
import sys
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T, Tx

FIELDS = "launches loads device stream shared_bytes grid_x cluster_x attribute_ids first_word"
FIELDS += " starts synchronizations frees busy capturing waits"
LATER_FIELDS = "parameters block_x pooled capture_id cleared_bytes"


class Record(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in FIELDS.split()),
        ("wait_log", ctypes.c_uint64 * 2 * 16),
        ("launch_log", ctypes.c_uint64 * 16),
        *((name, ctypes.c_uint64) for name in LATER_FIELDS.split()),
    )


driver = ctypes.CDLL("libcuda.so.1")
record = Record.in_dll(driver, "record")


@T.prim_func
def copy(X: T.Buffer(("n",), "float32"), Y: T.Buffer(("n",), "float32")):
    T.device_entry()
    i = T.cta_id([X.shape[0]])
    T.thread_id([1])
    Y[i] = X[i]


def vectors(n=8, devices=(0, 0)):
    return [ws.empty(n, device=device) for device in devices]


class Exporter:
    """A framework that has only `__dlpack__`, in its form from before version 1."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.tensor.__dlpack__()


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(DLTensor))
def view_of(tensor, out):
    out[0] = DLTensor(0x7000, (2, 0), 1, (2, 32, 1, 0), tensor.shape, None, tensor.byte_offset)
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
def current_stream(device_type, device, out):
    out[0] = Exchanger.stream
    return 0


TABLE = (ctypes.c_void_p * 7)(
    1, 0, 0, 0, 0, *(ctypes.cast(f, ctypes.c_void_p) for f in (view_of, current_stream))
)
new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
CAPSULE_NAME = b"dlpack_exchange_api"


class Exchanger:
    """A framework that has only the C exchange table."""

    __dlpack_c_exchange_api__ = new_capsule(TABLE, CAPSULE_NAME, None)
    stream = 0

    def __init__(self, byte_offset=0):
        self.shape, self.byte_offset = (ctypes.c_int64 * 1)(8), byte_offset


@pytest.mark.parametrize("dtype", ["bool", "int64", ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn])
def test_a_tensor_gives_back_what_it_was_given(dtype):
    host = (np.arange(15).reshape(3, 5) % 4).astype(dtype)
    np.testing.assert_array_equal(ws.tensor(host).numpy(), host)
    np.testing.assert_array_equal(ws.tensor(host).T.numpy(), host.T)
    np.testing.assert_array_equal(ws.tensor(host.T).reshape(-1).numpy(), host.T.reshape(-1))


def test_numpy_reads_a_tensor():
    assert np.asarray(ws.tensor([1, 2]), "float32").tolist() == [1.0, 2.0]


def test_a_device_is_a_number():
    with pytest.raises(ws.ArgumentError, match="number of a GPU, not 'cuda:0'"):
        ws.empty(4, device="cuda:0")


def test_the_frameworks_stream_is_read_on_every_call():
    for Exchanger.stream in (0x10, 0x20):
        copy(ws.empty(8), Exchanger())
        assert record.stream == Exchanger.stream


def test_a_producer_without_a_stream_is_told_ours():
    x, y = map(Exporter, vectors())
    copy(x, y)
    with ws.gpu.use_stream(0x30):
        copy(x, y)
    assert (x.streams, record.stream, record.first_word) == ([1, 0x30], 0x30, x.tensor.address)


def test_a_byte_offset_is_part_of_the_address_and_of_its_alignment():
    copy(Exchanger(byte_offset=4), Exchanger())
    assert record.first_word == 0x7004
    with pytest.raises(ws.ArgumentError, match=r"'X' must start at a multiple of 4 .* 2 past"):
        copy(Exchanger(byte_offset=2), Exchanger())


def test_a_launch_runs_in_its_tensors_context_and_restores_the_callers():
    device = ctypes.c_int()
    driver.cuCtxPushCurrent_v2(1)
    copy(*vectors(devices=(1, 1)))
    assert (record.device, driver.cuCtxGetDevice(ctypes.byref(device)), device.value) == (1, 0, 0)
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


def test_a_new_thread_needs_no_context():
    before = record.launches
    thread = threading.Thread(target=ws.compile(copy), args=vectors())
    thread.start()
    thread.join()
    assert record.launches == before + 1


def test_mixed_devices_are_refused():
    with pytest.raises(
        ws.ArgumentError, match="'Y' is on GPU 1, but an earlier argument is on GPU 0"
    ):
        copy(*vectors(devices=(0, 1)))


def test_a_cubin_for_another_gpu_is_refused():
    with pytest.raises(
        ws.DeviceError, match=r"compiled for sm_90a, which the fake GPU \(sm_80\) cannot"
    ):
        ws.compile(copy, arch="sm_90a")(*vectors(devices=(1, 1)))


def test_an_empty_grid_launches_nothing():
    before = record.launches
    copy(*vectors(0))
    assert record.launches == before


def test_compiling_a_kernel_again_loads_no_more_code():
    copy(*vectors())
    before = record.loads
    for _ in range(3):
        ws.compile(copy)(*vectors())
        gc.collect()
    assert record.loads == before


def test_clusters_shared_memory_and_launch_tags_reach_the_driver():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32")):
        T.device_entry()
        i = T.cta_id([8])
        T.cta_id_in_cluster([4])
        T.thread_id([1])
        S = T.alloc_buffer((20000,), "float32", scope="shared.dyn")
        T.ptx.griddepcontrol.wait()
        S[i] = 1.0
        X[i] = S[i]

    tags = ["tirx.use_programtic_dependent_launch", "tirx.use_cooperative_launch"]
    kernel.with_attr("tirx.kernel_launch_params", tags)(ws.empty(8))
    cooperative, cluster, programmatic = 1 << 2, 1 << 4, 1 << 6
    assert record.attribute_ids == cooperative | cluster | programmatic
    assert (record.grid_x, record.cluster_x, record.shared_bytes) == (8, 4, 80000)


def test_the_emulator_refuses_device_tensors():
    with pytest.raises(
        ws.ArgumentError, match="'X' is on a GPU, but the emulator takes host arrays"
    ):
        ws.compile(copy).emulate(*vectors())


def test_copies_for_a_launch_keep_their_strides():
    wide = np.arange(64, dtype="float32").reshape(4, 16)
    with ws.gpu.copied_to_gpu([wide.T, ws.TensorMap(wide[:, :8], (4, 8))]) as (turned, mapped):
        for each in (turned, mapped.array):
            assert ctypes.c_float.from_address(each.address + 4 * 17).value == 17
        np.testing.assert_array_equal(turned.numpy(), wide.T)
    with ws.gpu.copied_to_gpu([wide[::-1, ::-2]]) as (backwards,):
        np.testing.assert_array_equal(backwards.numpy(), wide[::-1, ::-2])


def test_copies_for_a_launch_overlap_as_their_views_do():
    x = np.zeros(8, "float32")
    with ws.gpu.copied_to_gpu([x[5:], x[:2], x[1:6]]) as (last, first, middle):
        assert (last.address - first.address, middle.address - first.address) == (20, 4)


def test_an_input_that_overlaps_an_output_is_not_copied_back_over_it():
    x = np.zeros(4, "float32")
    with ws.gpu.copied_to_gpu([x[:2], x[1:]]) as (output, _):
        ctypes.c_float.from_address(output.address + 4).value = 7
    assert x.tolist() == [0, 7, 0, 0]


def waits_since(count):
    """Pairs of the stream that was made to wait, and the one that it waits for."""
    return [tuple(record.wait_log[i % 16]) for i in range(count, record.waits)]


@pytest.fixture
def side_stream():
    Exchanger.stream = 0x10
    yield 0x10
    Exchanger.stream = 0


def test_a_launch_is_ordered_with_the_stream_of_each_framework(side_stream):
    before = record.waits
    copy(Exchanger(), Exchanger())
    assert waits_since(before) == []
    copy(ws.empty(8), Exchanger())
    assert waits_since(before) == [(side_stream, 0), (0, side_stream)]


def test_a_repeated_library_call_makes_new_outputs_and_takes_its_own_arrays():
    x, weight, out = ws.empty((3, 64)), ws.empty(64), ws.empty((3, 64))
    before = record.launches
    results = [ws.kernels.rms_norm(x, weight, out=given) for given in (None, None, out, out)]
    assert record.launches == before + 4
    assert results[0].address != results[1].address and results[1].shape == (3, 64)
    assert results[2] is results[3] is out
    for _ in range(2):
        assert [y.shape for y in ws.kernels.rms_norm_backward(x, x, weight)] == [(3, 64), (64,)]
        assert ws.kernels.softmax(ws.empty((0, 64))).shape == (0, 64)
    with ws.emulating(), pytest.raises(ws.ArgumentError, match="is on a GPU"):
        ws.kernels.rms_norm(x, weight)


def test_all_launches_of_a_library_call_go_to_one_stream(side_stream):
    # The odd pitch takes a copy of `a` first, whose launch has only Warpsmith's own arrays.
    a, b = ws.empty((8, 9), "float16"), ws.empty((9, 8), "float16")
    before = record.launches
    ws.kernels.matmul(a, b, scale_a=Exchanger())
    assert [record.launch_log[i % 16] for i in range(before, record.launches)] == [side_stream] * 2
    copy(*vectors())
    assert record.stream == 0


def test_an_export_waits_for_launches_on_other_streams():
    x, y = vectors()

    def export_waits():
        before = record.synchronizations
        y.__dlpack__(stream=1)
        return record.synchronizations > before

    copy(x, y)
    assert not export_waits()
    with ws.gpu.use_stream(0x30):
        copy(x, y)
    copy(x, y)
    assert export_waits() and not export_waits()


def test_an_exported_array_is_held_until_its_launch_is_done():
    out = ws.empty(8)
    ws.gpu.synchronize()
    before, record.busy = record.frees, True
    copy(Exporter(ws.empty(8)), out)
    copy(out, out)
    assert record.frees == before
    record.busy = False
    copy(out, out)
    assert record.frees == before + 1


def test_a_graph_holds_the_tensors_of_its_launches():
    x, y = vectors()
    alive = weakref.ref(y)
    record.capturing = True
    with ws.gpu.use_stream(0x30):
        copy(x, y)
    record.capturing = False
    del y
    ws.gpu.synchronize()
    assert alive()
    driver.destroy_graph()
    ws.gpu.synchronize()
    assert not alive()


def test_a_jax_array_is_read_but_never_written(monkeypatch):
    class Array(Exporter):
        pass

    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=Array))
    copy(Array(ws.empty(8)), ws.empty(8))
    with pytest.raises(ws.ArgumentError, match=r"'Y' is read-only.*ws\.empty"):
        copy(ws.empty(8), Array(ws.empty(8)))


@pytest.mark.parametrize("rows, bit", [(8, 0), (128, 0), (129, 1)])
def test_bit_85_is_cleared_in_the_map_of_a_tensor_under_128_kib(rows, bit):
    strided = ws.empty((rows, 256))._view((rows, 20), (256, 1))
    encoded = int.from_bytes(ws.TensorMap(strided, (8, 4)).encode()[:120], "little")
    assert encoded == 2**960 - 1 - (1 - bit << 85)


@T.prim_func
def through_a_tile(X: T.Buffer((16, 16), "float16")):
    T.device_entry()
    T.thread_id([32])
    tile = T.alloc_shared((16, 16), "float16", align=128)
    values = T.alloc_local((16, 16), "float16", layout=ws.layout.mma_fragment_layout("A", (16, 16)))
    Tx.warp.fill(values, 1.0)
    Tx.warp.copy(tile, values)
    T.cuda.cta_sync()
    Tx.warp.copy(X, tile)


def test_tile_calls_are_lowered_for_each_gpu_that_runs_them():
    exe = ws.compile(through_a_tile)
    for device in (1, 0):
        exe(ws.empty((16, 16), "float16", device))
        assert record.device == device
    assert exe.arch == "sm_90a" and "stmatrix" in exe.source


def test_autotune_times_on_the_tensors_gpu_and_restores_them_before_every_launch(
    monkeypatch, tmp_path
):
    @ws.autotune({"THREADS": [1, 2]})
    @T.jit
    def count(X: T.Buffer((1,), "int32"), *, THREADS: T.constexpr):
        T.device_entry()
        if T.thread_id([THREADS]) == 0:
            X[0] += 1

    monkeypatch.setenv("WARPSMITH_CACHE_DIR", str(tmp_path))
    x, seen = ws.tensor(np.array([5], "int32"), device=1), set()
    value = ctypes.c_int32.from_address(x.address)

    @ctypes.CFUNCTYPE(None)
    def run_kernel():
        seen.add((record.stream, value.value))
        value.value += 1

    hook = ctypes.c_void_p.in_dll(driver, "on_launch")
    hook.value = ctypes.cast(run_kernel, ctypes.c_void_p).value
    try:
        count(x)
    finally:
        hook.value = None
    assert (seen, value.value) == ({(0, 5), (0x200, 5)}, 6)


@T.prim_func
def through_a_workspace(X: T.Buffer(("n",), "float32")):
    W = T.workspace((n,), "float32", zeroed=True)
    with T.launch():
        W[T.cta_id([n])] = X[T.thread_id([1])]
    with T.launch():
        T.launch_options(cooperative=True)
        X[T.cta_id([n - 1])] = W[T.thread_id([1])]


def test_launches_share_a_stream_and_a_workspace_that_goes_back_to_the_pool():
    x, before = ws.empty(10), (record.launches, record.cleared_bytes)
    with ws.gpu.use_stream(0x40):
        through_a_workspace(x)
    assert (record.launches - before[0], record.cleared_bytes - before[1]) == (2, 40)
    assert {record.launch_log[(before[0] + i) % 16] for i in (0, 1)} == {0x40}
    assert (record.grid_x, record.attribute_ids, record.pooled) == (9, 1 << 2, 0)


def test_a_refused_second_launch_stops_the_first():
    before = record.launches
    with pytest.raises(
        ws.ArgumentError, match=r"at the launch on line \d+: the grid would have -1"
    ):
        through_a_workspace(ws.empty(0))
    assert record.launches == before


def test_a_graph_owns_one_workspace_for_all_its_calls():
    x, exe = ws.empty(10), ws.compile(through_a_workspace)
    gc.collect()
    ws.gpu.synchronize()
    before = record.frees
    record.capturing, record.capture_id = 1, 77
    with ws.gpu.use_stream(0x40):
        for _ in range(5):
            exe(x)
    record.capturing = 0
    ws.gpu.synchronize()
    assert record.frees == before
    driver.destroy_graph()
    ws.gpu.synchronize()
    assert record.frees == before + 1
