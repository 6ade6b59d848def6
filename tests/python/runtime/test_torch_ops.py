"""warpsmith.torch, and the analysis of written tensors that it rests on."""

import os
import subprocess
import sys

import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.kernels.gemm import basic


@T.prim_func
def axpy(
    x: T.Buffer(("n",), "float32"), y: T.Buffer(("n",), "float32"), alpha: T.float32, shift: T.int32
):
    i = T.cta_id([T.ceildiv(x.shape[0], 128)]) * 128 + T.thread_id([128])
    if i < x.shape[0]:
        y[i] += alpha * x[i] + shift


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
        ("T.ptx.st.b32(A.data if B[0] > 0 else B.data, 1)", ["A", "B"]),
    ],
)
def test_written_tensors_are_found_from_the_code(statement, written):
    head = "@T.prim_func\ndef kernel(A: T.Buffer((4,), 'int32'), B: T.Buffer((4,), 'int32')):\n    T.thread_id([1])\n    "
    assert ws.compile(ws.from_source(head + statement)).written == written


def test_written_tensors_are_found_through_tensor_maps():
    assert ws.compile(basic.gemm).written == ["C"]


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_an_operator_compiles_whole_and_replays(mode):
    torch = pytest.importorskip("torch")
    from warpsmith.torch import custom_op

    operator = custom_op(axpy)

    def step(x):
        y = x.sin()
        operator(x * 2, y, 0.5, 3)
        return y + 1

    compiled = torch.compile(step, fullgraph=True, mode=mode)
    for _ in range(4):
        x = torch.randn(1000, device="cuda")
        torch.testing.assert_close(compiled(x), x.sin() + x + 4)


RANK = """
import os, torch, warpsmith as ws
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
a, b = torch.randn(2, 256, 256, device="cuda", dtype=torch.bfloat16)
torch.testing.assert_close(ws.kernels.matmul(a, b), a @ b, atol=0.3, rtol=0.02)
print("rank agrees")
"""


@pytest.mark.gpu
def test_ranks_share_an_empty_cache(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "rank.py").write_text(RANK)
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            tmp_path / "rank.py",
        ],
        env={**os.environ, "WARPSMITH_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.stdout.count("rank agrees") == 2, result.stderr
