import textwrap

import numpy as np
import pytest

import warpsmith as ws


@pytest.fixture
def run_body(device):
    """Runs a kernel body on copies of named arrays, with `tx` as its thread, and returns them."""

    def run(body, threads=1, names=None, **arrays):
        arrays = {name: np.array(array) for name, array in arrays.items()}
        params = ", ".join(
            f'{name}: T.Buffer({a.shape}, "{a.dtype}")' for name, a in arrays.items()
        )
        head = f"@T.prim_func\ndef kernel({params}):\n    T.device_entry()\n    tx = T.thread_id([{threads}])\n"
        kernel = ws.from_source(head + textwrap.indent(textwrap.dedent(body), "    "), names)
        ws.assert_structural_equal(kernel, ws.from_source(kernel.script()))
        device.run(kernel, *arrays.values())
        return arrays

    return run
