import subprocess
import sys

import pytest

from warpsmith.__main__ import main

KERNELS = """\
from warpsmith import T, Tx

@T.jit
def stage(A: T.Buffer((128, 8), "float16"), *, rows: T.constexpr):
    T.thread_id([128])
    tile = T.alloc_shared((rows, 8), "float16")
    Tx.cta.copy(tile, A)
    T.cuda.cta_sync()
    Tx.cta.copy(A, tile)

@T.prim_func
def serialised(out: T.Buffer((128,), "float32"), descriptor: T.uint64):
    tx = T.thread_id([128])
    acc: T.f32[4]
    T.ptx.wgmma.fence.sync.aligned()
    for _ in range(tx, unroll=False):
        T.ptx["wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"](
            acc[0], acc[1], acc[2], acc[3], descriptor, descriptor, True, 1, 1, 0, 0)
        T.ptx.wgmma.commit_group.sync.aligned()
        out[tx] += acc[0]
        acc[1] *= 2.0
    T.ptx.wgmma.wait_group.sync.aligned(0)
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(KERNELS)
    return path


@pytest.mark.parametrize(
    "stage, text",
    [
        ("ir", "Tx.cta.copy("),
        ("dispatch", "vec_auto"),
        ("cuda", "__global__"),
        ("ptx", ".target sm_100a"),
        ("sass", 'kernels.py", line 7'),
    ],
)
def test_each_stage_is_shown(file, stage, text, capsys):
    assert (
        main(["show", f"{file}:stage", "--arch", "sm_100a", "--set", "rows=128", f"--{stage}"]) == 0
    )
    shown = capsys.readouterr()
    assert text in shown.out
    assert "0 bytes of spills, 2048 bytes of shared memory" in shown.err


def test_an_assembler_warning_names_the_python_line(file, capsys):
    assert main(["show", f"{file}:serialised"]) == 0
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "serialized" in line]
    assert warning.startswith(f"{file}:17: ")


@pytest.mark.parametrize(
    "suffix, cause",
    [
        ("", "which has stage, serialised"),
        (":stage", "needs a value for rows"),
        ("x:stage", "there is no file"),
    ],
)
def test_a_wrong_name_gets_a_plain_message(file, suffix, cause, capsys):
    assert main(["show", f"{file}{suffix}"]) == 1
    assert cause in capsys.readouterr().err


def test_a_file_that_is_not_python_is_reported_at_its_line(file, capsys):
    file.write_text("x = 1\ndef (:\n")
    assert main(["show", str(file)]) == 1
    assert f"{file}:2:" in capsys.readouterr().err


def test_a_tuned_kernel_is_shown_for_the_values_that_are_set(file, capsys):
    file.write_text(
        "import warpsmith as ws\n"
        + KERNELS.replace("@T.jit", '@ws.autotune({"rows": [128]})\n@T.jit')
    )
    assert main(["show", f"{file}:stage", "--set", "rows=128"]) == 0
    assert "2048 bytes of shared memory" in capsys.readouterr().err


def test_the_file_does_not_see_the_commands_arguments(file, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["warpsmith", "show", f"{file}:serialised"])
    file.write_text(KERNELS + "import argparse\nargparse.ArgumentParser().parse_args()\n")
    assert main() == 0


def test_a_file_that_exits_is_not_a_success(file, capsys):
    file.write_text(KERNELS + "raise SystemExit(0)\n")
    assert main(["show", f"{file}:serialised"]) == 1
    assert "exits as it is loaded" in capsys.readouterr().err


def test_a_reader_may_stop_early(file):
    command = [sys.executable, "-m", "warpsmith", "show", f"{file}:serialised"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"BrokenPipeError" not in process.stderr.read()


STRIDED = """import numpy as np
from warpsmith import T

@T.prim_func
def strided(x: T.Buffer(("n",), "float32"), y: T.Buffer((32,), "float32"), step: T.int32):
    T.device_entry()
    tx = T.thread_id([32])
    y[tx] = x[tx * step]

def example():
    return np.zeros(64, "float32"), np.zeros(32, "float32"), 2
"""


@pytest.mark.parametrize(
    "options, sectors", [(["--size", "step=8"], 32 + 4), (["--args", "example"], 8 + 4)]
)
def test_a_profile_is_shown_and_written_as_a_page(file, capsys, options, sectors):
    file.write_text(STRIDED)
    page = file.with_suffix(".html")
    assert main(["show", str(file), "--profile", "--html", str(page), *options]) == 0
    [row] = [line for line in capsys.readouterr().out.splitlines() if "y[tx]" in line]
    assert row.split()[3] == str(sectors)
    assert "y[tx] = x[tx * step]" in page.read_text()


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--size", "m=8"], "it has n, step"),
        (["--args", "absent"], "--args"),
        ([], "out_of_bounds"),
    ],
)
def test_a_profile_with_unsuitable_arguments_says_why(file, capsys, options, cause):
    file.write_text(STRIDED)
    assert main(["show", str(file), "--profile", *options]) == 1
    assert cause in capsys.readouterr().err
