"""The library's GEMM and attention run clean, and do not once a wait, fence or zeroing is deleted."""

import linecache
import re
from collections import defaultdict

import pytest

import warpsmith as ws
from warpsmith._core.emulator import Kernel

from .library_runs import RUNS

pytestmark = pytest.mark.filterwarnings("error::warpsmith.errors.EmulationWarning")

SYNCHRONIZATION = re.compile(
    r"(?<![\w.])(?:mbarrier\.try_wait\S+ (?P<done>[^,]+)|bar\.(?!red)|barrier\.|(?:\w+\.)?fence\b"
    r"|griddepcontrol\.wait|tcgen05\.wait|[\w.]+\.(?:wait|commit)_group)[^;]*;"
)

# Why a deletion draws no report, by "instruction at source line". First, lines that could go whole.
NEVER_NEEDED = {
    r"wgmma\.wait\S+ at .* in retake_block": "only a block with a mask has not waited already",
    r"bar\.sync at .*\.drain\(\)": "the last ping-pong wait only leaves no barrier pending at exit",
    r"bar\.warp\.sync": "the ldmatrix, stmatrix or .aligned instruction beside it joins the warp",
    r"tcgen05\.fence\S+ at .* in sync_pair": (
        "no tensor memory is in use yet at the first two barriers, and at the last all use of it "
        "has been waited for"
    ),
}
# Then lines of which one inlined copy could go.
NOT_ALWAYS_NEEDED = {
    r"wgmma\.fence\S+ at .* in issue_pv": "after Q @ K.T, the fence of that MMA serves",
    r"mbarrier\S+ at .*producer\.tail": "stages are freed in turn, so the last wait would do",
}


def is_reported(exe, arguments):
    try:
        exe.emulate(*arguments, check="strict")
    except (ws.EmulationError, ws.emulator.EmulationWarning) as report:
        assert getattr(report, "kind", "") != "unsupported"
        return True
    return False


def instructions_by_line(ptx):
    """The matches of SYNCHRONIZATION, by their opcode, their Python line and its function."""
    files = dict(re.findall(r'\.file\s+(\d+) "([^"]+\.py)"', ptx))
    lines = defaultdict(list)
    for match in SYNCHRONIZATION.finditer(ptx):
        places = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", ptx[: match.start()])
        path, line = next((files[file], int(line)) for file, line in places[::-1] if file in files)
        source = linecache.getlines(path)[:line]
        function = re.findall(r"def (\w+)", "".join(source))[-1]
        opcode = re.split(r"[\s;]", match[0])[0]
        lines[f"{opcode} at {line}: {source[-1].strip()} in {function}"].append(match)
    return lines


def without(ptx, matches):
    for match in reversed(matches):
        succeeds = f"setp.eq.u32 {match['done']}, 0, 0;" if match["done"] else ""
        ptx = ptx[: match.start()] + succeeds + ptx[match.end() :]
    return ptx


def compiled(name, edit=None):
    kernel, arch, arguments = RUNS[name]()
    return ws.compile(ws.from_source(edit(kernel.script())) if edit else kernel, arch), arguments


@pytest.mark.parametrize("name", RUNS)
def test_the_kernel_is_clean_under_strict_checks(name):
    exe, arguments = compiled(name)
    for seed in range(4):
        exe.emulate(*arguments, check="strict", seed=seed)


@pytest.mark.parametrize("name", RUNS)
def test_deleting_a_wait_fence_or_barrier_is_reported(name):
    exe, arguments = compiled(name)

    def goes_unnoticed(matches):
        exe._emulated[True] = exe._module(), [(Kernel(without(exe.ptx, matches), exe.name), 0)]
        return not is_reported(exe, arguments)

    def is_among(reasons, line):
        return any(re.match(pattern, line) for pattern in reasons)

    lines = instructions_by_line(exe.ptx)
    assert len(lines) >= 2
    unexplained = []
    for line, matches in lines.items():
        if is_among(NEVER_NEEDED, line):
            continue
        alone = [] if is_among(NOT_ALWAYS_NEEDED, line) or len(matches) == 1 else matches
        if goes_unnoticed(matches) or any(goes_unnoticed([match]) for match in alone):
            unexplained.append(line)
    assert unexplained == []


ZEROS = r"Tx\.\w+\.zero\(.*", "pass"


def first_mma(into):
    """An MMA that does not add to its accumulator stands for a zeroing."""
    return rf"({into}.*)\b(?:i|k_block|k_tile) > 0,", r"\1True,"


@pytest.mark.parametrize(
    "name, zeroing",
    [
        ("basic", first_mma("acc")),
        ("tma_epilogue", (r"(gemm_async.*)k_tile > 0", r"\1True")),
        ("promoted", ZEROS),
        ("promoted", (r"(gemm_async.*)T\.bool\(False\)", r"\1True")),
        ("reduce_split_k", (r"total = .*\(0\.0\).*", "pass")),
        ("sm80", ZEROS),
        ("tcgen05", first_mma("gemm_async")),
        ("attention", (r"(gemm_async.*consumer_O.*)\bstep > 1", r"\1True")),
    ],
)
def test_deleting_a_zeroing_is_reported(name, zeroing):
    def edit(script):
        edited, count = re.subn(*zeroing, script)
        assert count > 0
        return edited

    exe, arguments = compiled(name, edit)
    with pytest.raises(ws.EmulationError) as caught:
        exe.emulate(*arguments)
    assert caught.value.kind == "uninitialized"
