"""`warpsmith emulate`, on the programs for a GPU that are in programs/."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


def needs(*packages):
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


pytestmark = needs("torch", "triton")


def emulate(*arguments):
    command = [sys.executable, "-m", "warpsmith", "emulate", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def passes_cleanly(program, *options, select=""):
    ran = emulate(*options, "-m", "pytest", "-q", PROGRAMS / program, "-k", select)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stderr.endswith("no findings\n")
    return ran


def test_each_planted_bug_is_reported_at_its_line_though_swallowed():
    program = PROGRAMS / "planted_bugs.py"
    planted = {
        number: mark.groups()
        for number, line in enumerate(program.read_text().splitlines(), 1)
        if (mark := re.search(r"  # (\w+) ?(.*)", line))
    }
    ran = emulate(program)
    found = re.findall(rf"^{re.escape(str(program))}:(\d+): (\w+): (.*)", ran.stderr, re.MULTILINE)
    assert ran.returncode == 1
    assert sorted(int(line) for line, _, _ in found) == list(planted) and len(planted) == 16
    for line, kind, message in found:
        assert kind == planted[int(line)][0] and planted[int(line)][1] in message
    assert ran.stderr.endswith("17 launches of 15 kernels, 16 findings\n")


def test_what_programs_for_a_gpu_do():
    ran = passes_cleanly("features.py", "--autotune", "all")
    assert "1 x product\n" in ran.stderr and "x softmax" in ran.stderr


def test_configurations_are_compared_on_request(tmp_path):
    first = emulate("--profile", "--html", tmp_path / "page.html", PROGRAMS / "tuned.py")
    assert first.returncode == 0 and "3 launches of 1 kernel, no findings" in first.stderr
    assert "tl.store(" in first.stdout and "tl.store(" in (tmp_path / "page.html").read_text()
    every = emulate("--autotune", "all", PROGRAMS / "tuned.py")
    assert every.returncode == 1
    assert every.stderr.count("disagree on `out`: 96 of 128 elements differ") == 1


def test_the_program_has_its_arguments_and_its_exit_status(tmp_path):
    (tmp_path / "main.py").write_text("import sys\nprint(sys.argv[1:])\nsys.exit(3)")
    ran = emulate(tmp_path / "main.py", "--arch", "mine")
    assert (ran.returncode, ran.stdout) == (3, "['--arch', 'mine']\n")
    assert "nothing was checked" in ran.stderr


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["--arch", "volta", __file__]])
def test_bad_input_gets_a_message(arguments):
    ran = emulate(*arguments)
    assert ran.returncode == 1 and ran.stderr.startswith("warpsmith: ")


@needs("liger_kernel")
def test_a_sample_of_liger():
    select = "layer_norm or rope or linear_cross_entropy"
    assert (
        "3 passed"
        in passes_cleanly("liger_operators.py", "--arch", "sm_100a", select=select).stdout
    )
