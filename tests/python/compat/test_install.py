"""Each test has a process of its own, since `install` changes what `import tvm` means."""

import subprocess
import sys

PROGRAM = """
import warpsmith.compat
warpsmith.compat.install()
warpsmith.compat.install()

import pytest
import tvm
from tvm.script import tirx as T
from tvm.testing import env

@T.prim_func
def kernel(A: T.Buffer((1,), "float32")):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([128])
    T.ptx.wgmma.fence.sync.aligned()
    A[0] = A[0] / 3.0

with tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}):
    module = tvm.compile(tvm.IRModule({"main": kernel}), tir_pipeline="tirx").mod.imports[0]
assert "wgmma.fence" in module.inspect_source()
assert "div.rn.f32" not in module.inspect_source("ptx"), "TVM compiles with fast math"
tvm.ir.assert_structural_equal(kernel, tvm.script.from_source(kernel.script()))
assert tvm.DataType("float16").bits == 16
assert env.has_cuda() == warpsmith.gpu.available()

with pytest.raises(tvm.error.DiagnosticError, match="does not exist on sm_80"):
    tvm.compile(kernel, {"kind": "cuda", "arch": "sm_80"})
with pytest.raises(ValueError, match="not 'llvm'"):
    tvm.target.Target("llvm")
with pytest.raises(ImportError):
    from tvm.script import tir
"""


def run(folder, program):
    script = folder / "program.py"
    script.write_text(program)
    return subprocess.run([sys.executable, script], capture_output=True, text=True)


def test_a_tirx_program_runs_unchanged(tmp_path):
    result = run(tmp_path, PROGRAM)
    assert result.returncode == 0, result.stderr


def test_a_tvm_that_is_already_imported_is_not_replaced(tmp_path):
    (tmp_path / "tvm.py").write_text("")
    result = run(tmp_path, "import tvm, warpsmith.compat; warpsmith.compat.install()")
    assert "ImportError: TVM is already imported" in result.stderr
