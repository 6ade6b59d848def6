import subprocess
import sys

import pytest

from warpsmith.__main__ import main


def test_the_demo_checks_its_gemm_and_says_where_it_ran(capsys):
    assert main(["demo", "--size", "136"]) == 0
    printed = capsys.readouterr().out
    assert "agrees with float64" in printed and "0 bytes of spills" in printed
    assert "TFLOP/s" in printed or "nothing ran on a GPU" in printed


def test_the_demo_refuses_a_size_that_tma_cannot_take(capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--size", "100"])
    assert "multiple of 8, not 100" in capsys.readouterr().err


def test_the_doctor_reports_each_part(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPSMITH_CACHE_DIR", str(tmp_path / "unmade"))
    assert main(["doctor"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert lines.keys() >= {"NVRTC", "driver", "cache"}
    assert lines["cache"].startswith(f"{tmp_path / 'unmade'}: 0 kernels")


@pytest.mark.parametrize("modules", ["triton, warpsmith.nvrtc", "warpsmith.nvrtc, triton"])
def test_another_compiler_may_be_imported_before_or_after(modules):
    pytest.importorskip("triton")
    script = f"import {modules}; warpsmith.nvrtc.compile('__global__ void k() {{}}', 'sm_80')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_extension_exports_only_its_module():
    from warpsmith import _core

    symbols = subprocess.check_output(["nm", "-D", "--defined-only", _core.__file__], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["PyInit__core"]
