"""A compiled kernel as a Python object: its options, what it writes, copies, threads and processes."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels.gemm import basic


@T.jit
def fill(X: T.Buffer((32,), "int32"), *, value: T.constexpr):
    X[T.thread_id([32])] = value


@ws.autotune({"value": [1, 2]})
@T.jit
def tuned(X: T.Buffer((32,), "int32"), *, value: T.constexpr):
    X[T.thread_id([32])] = value


def emulated(executable, **options):
    x = np.zeros(32, "int32")
    executable.emulate(x, **options)
    return x[31]


def compiled(value, arch="sm_80"):
    return ws.compile(fill.specialize(value=value), arch)


@pytest.mark.parametrize("seed", [np.int64(3), np.uint8(3), -1, 2**70])
def test_any_integer_is_a_seed(seed):
    assert emulated(compiled(7), seed=seed) == 7


@pytest.mark.parametrize(
    "misuse, error, cause",
    [
        (lambda: compiled(7, arch=90), TypeError, 'such as "sm_90a", not 90'),
        (lambda: ws.compile(tuned), TypeError, "specialize"),
        (lambda: emulated(compiled(7), seed=None), ws.ArgumentError, "seed must be an integer"),
        (lambda: emulated(compiled(7), max_steps=1e9), ws.ArgumentError, "max_steps must be an"),
        (lambda: ws.gpu.launch("ptx", "k", []), ws.ArgumentError, "not a cubin"),
        (
            lambda: ws.gpu.launch(compiled(7).cubin, "fill_kernel", [], grid=(1, 1, 1, 2)),
            ws.ArgumentError,
            "one to three sizes",
        ),
        (lambda: ws.TensorMap(np.zeros(8, "int32"), 8), ws.ArgumentError, "the array's rank, 1"),
        (lambda: ws.TensorMap(np.zeros(8, "int32"), [8 / 2]), ws.ArgumentError, "not 4.0"),
    ],
)
def test_a_wrong_option_is_named(misuse, error, cause):
    with pytest.raises(error, match=cause):
        misuse()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_kernels_can_be_copied_and_pickled(clone):
    assert clone(fill) is fill and clone(tuned) is tuned
    executable = clone(compiled(7))
    assert (executable.arch, emulated(executable)) == ("sm_80", 7)
    tags = ["tirx.use_cooperative_launch"]
    gemm = basic.gemm.with_attr("tirx.kernel_launch_params", tags).with_attr("global_symbol", "g")
    ws.assert_structural_equal(clone(gemm), gemm)
    assert (clone(gemm).name, clone(gemm).attrs) == ("g", gemm.attrs)


def test_threads_parse_compile_and_emulate_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: emulated(compiled(n)), range(8))) == list(range(8))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_takes_a_kernel_and_emulates_it():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(emulated, [compiled(9)]).get(timeout=60) == 9


@pytest.mark.parametrize(
    "statement, written",
    [
        ("B[0] = A[0]", ["B"]),
        ("p = B.ptr_to([A[0]])\n    T.ptx.st.global_.b32(p, 1)", ["B"]),
        ("T.ptx.ld.global_.b32(B[0], A.ptr_to([1]))", ["B"]),
        ("T.cuda.atomic_add(A.data, B[0])", ["A"]),
        ("B[0] = T.cuda.ldg(A.data, 'int32')", ["B"]),
        ("V = T.decl_buffer((1,), 'int8', data=A.ptr_to([1]))\n    V[0] = 1", ["A"]),
        ("T.ptx.st.b32(T.reinterpret('uint64', A.data) + 4, 1)", ["A"]),
        ("Tx.copy(B, A)", ["B"]),
        ("T.ptx.st.b32(A.data if B[0] > 0 else B.data, 1)", ["A", "B"]),
    ],
)
def test_written_tensors_are_found_from_the_code(statement, written):
    head = "@T.prim_func\ndef kernel(A: T.Buffer((4,), 'int32'), B: T.Buffer((4,), 'int32')):\n    T.thread_id([1])\n    "
    assert ws.compile(ws.from_source(head + statement)).written == written


def test_written_tensors_are_found_through_tensor_maps():
    assert ws.compile(basic.gemm).written == ["C"]
