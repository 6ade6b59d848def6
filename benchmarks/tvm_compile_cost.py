"""Prints the microseconds that Apache TVM takes from a kernel's Python source to CUDA text.

    python tvm_compile_cost.py KERNEL_FILE FUNCTION

Run it with a Python that has `apache-tvm`. The file's one import of Warpsmith is redirected.
"""

import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tvm


def main(path: str, name: str) -> None:
    source = Path(path).read_text(encoding="utf-8")
    source = source.replace("from warpsmith import T", "from tvm.script import tirx as T")
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})
    # As on Warpsmith's side, NVRTC is left out.
    tvm.register_global_func("tvm_callback_cuda_compile", lambda *_: bytearray(1), override=True)
    times = []
    with tempfile.TemporaryDirectory() as folder, target:
        copy = Path(folder, "kernel.py")
        copy.write_text(source, encoding="utf-8")
        for _ in range(6):
            began = time.process_time()
            module = tvm.IRModule({"main": runpy.run_path(str(copy))[name]})
            built = tvm.compile(module, target=target, tir_pipeline="tirx")
            times.append((time.process_time() - began) * 1e6)
            assert "__global__" in built.mod.imports[0].inspect_source()
    print(statistics.median(times[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
