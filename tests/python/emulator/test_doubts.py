"""A value that a GPU may not give twice alike is followed, and reported only where it matters."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.layout import mma_shared_layout, wgmma_fragment_layout

from .cuda_cases import SEEDS, Mistake, fault, launch

pytestmark = pytest.mark.filterwarnings("error")

# Each leaves a doubtful `v` in thread 0, unless it is fixed.
SOURCES = {
    "register": (
        "uninitialized",
        "`late`, which nothing has written",
        """int v; asm volatile("{ .reg .b32 late; .reg .pred p; setp.ne.s32 p, %1, 0;"
            "@p mov.b32 late, 4; mov.b32 %0, late; }" : "=r"(v) : "r"(in[FIXED]));""",
    ),
    "local memory": (
        "uninitialized",
        "of its local memory, which nothing has written",
        """int table[8]; for (int i = !FIXED; i < in[8]; ++i) table[i % 8] = i;
        int v = table[in[t] % 8];""",
    ),
    "shared memory": (
        "uninitialized",
        "byte 0 of `row` in shared memory, which nothing has written",
        """__shared__ int row[128]; if (FIXED || t > 0) row[t] = t; __syncthreads();
        int v; LOAD("ld.shared.b32", v, AT(row + t));""",
    ),
    "lane that has exited": (
        "uninitialized",
        "lane 31",
        "if (!FIXED && lane == 31) return; int v = __shfl_xor_sync(~0u, in[t], 31);",
    ),
    "lane outside the mask": (
        "uninitialized",
        "lane 9",
        "if (lane >= 8) return; int v = __shfl_sync(0xff, in[t], FIXED ? 7 : 9);",
    ),
    "racing load": (
        "race",
        "byte 0 of `cell`",
        """__shared__ int cell; if (t == 0) cell = 1; __syncthreads();
        if (t == 64) PTX("st.shared.b32 [%0], 2;", AT(&cell));
        FIX(__syncthreads();)
        int v = 0; if (t == 0) LOAD("ld.shared.b32", v, AT(&cell));""",
    ),
    "division by zero": (
        "trap",
        "divides an integer by zero",
        """int v; asm volatile("div.s32 %0, 9, %1;" : "=r"(v) : "r"(in[t] + FIXED));""",
    ),
    "discarded line": (
        "uninitialized",
        "which has been discarded",
        """if (t > 0) return; PTX("discard.global.L2 [%0], 128;", "l"(in + 32));
        FIX(in[40] = 3;) int v; LOAD("ld.global.b32", v, "l"(in + 40));""",
    ),
}
USES = {
    "store": ("out[t] = 3 * v + 1;", "stores it to byte"),
    "address": ("out[t] = in[v & 63];", "uses it in an address"),
    "branch": ('if (v > 2) PTX("nanosleep.u32 1;");', "branches on it"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("source", SOURCES)
def test_a_doubtful_value_is_reported_with_its_origin_and_its_use(source, use):
    (kind, origin, make), (consume, deed) = SOURCES[source], USES[use]
    for words in (origin, deed):
        Mistake(kind, words, make + consume).assert_found_on_every_seed()
    Mistake(kind, origin, make + consume).assert_fix_is_clean()


@pytest.mark.parametrize(
    "use",
    [
        "out[t] = 5;",
        'asm volatile("and.b32 %0, %0, %1;" : "+r"(v) : "r"(in[0])); out[t] = v + 5;',
        'asm volatile("slct.s32.s32 %0, 0, %0, 0;" : "+r"(v)); out[t] = 5;',
        'asm volatile("{ .reg .pred p; setp.eq.s32 p, %1, 0; selp.b32 %0, 5, %0, p; }" : "+r"(v) : "r"(in[0])); out[t] = v;',
        "__shared__ volatile int spare[128]; spare[t] = v; out[t] = 5;",
    ],
    ids=["unused", "masked", "computed on", "not selected", "left in shared memory"],
)
@pytest.mark.parametrize("source", SOURCES)
def test_a_dead_one_is_not_reported(source, use):
    for seed in SEEDS:
        assert launch(SOURCES[source][2] + use, seed=seed, check="strict")[0] == 5


def test_a_doubt_is_followed_through_shared_memory_a_shuffle_and_a_call():
    error = fault("""__shared__ int never[32], passed[128];
        int v; LOAD("ld.shared.b32", v, AT(never + lane));
        passed[t] = v; __syncthreads();
        const auto twice = [](int x) __attribute__((noinline)) { return 2 * x; };
        out[t] = twice(__shfl_xor_sync(~0u, passed[127 - t], 1));""")
    assert (error.kind, error.buffer, error.line) == ("uninitialized", "never", 2)
    assert error.notes[-1][0].line == 5


def test_only_the_unwritten_half_of_a_word_is_doubtful():
    body = """__shared__ alignas(4) short halves[2]; if (t > 0) return; halves[0] = 7;
        int v; LOAD("ld.shared.b32", v, AT(halves)); out[0] = {};"""
    assert launch(body.replace("{}", "v & 0xffff"))[0] == 7
    assert "byte 2 of `halves`" in str(fault(body.replace("{}", "v >> 16")))


def test_bytes_that_a_pragma_calls_unused_keep_their_values():
    body = """if (t > 0) return; int v;
        asm volatile(".pragma \\"used_bytes_mask 1\\"; ld.global.b32 %0, [%1];" : "=r"(v) : "l"(in + 300));
        out[0] = v;"""
    assert launch(body)[0] == 300


@T.jit
def squares(
    a: T.Buffer((64, 64), "float16"), c: T.Buffer((64, 64), "float32"), *, zero: T.constexpr
):
    T.device_entry()
    T.thread_id([128])
    tile = T.alloc_shared((64, 64), "float16", layout=mma_shared_layout("float16", 3, (64, 64)))
    total = T.alloc_local(
        (64, 64), "float32", layout=wgmma_fragment_layout("D", (64, 64), "float32")
    )
    Tx.wg.copy(tile, a)
    T.ptx.fence.proxy.async_()
    T.cuda.cta_sync()
    if zero:
        Tx.wg.fill(total, 0.0)
    Tx.wg.gemm_async(total, tile, tile, accum=True)
    T.ptx.wgmma.commit_group.sync.aligned()
    T.ptx.wgmma.wait_group.sync.aligned(0)
    Tx.wg.copy(c, total)


def test_an_accumulator_that_was_never_zeroed_is_one_finding_at_its_first_product():
    a, c = np.ones((64, 64), "float16"), np.zeros((64, 64), "float32")
    ws.compile(squares.specialize(zero=True), "sm_90a").emulate(a, c, check="strict")
    assert (c == 64).all()
    with pytest.raises(ws.EmulationError, match="nothing has written") as caught:
        ws.compile(squares.specialize(zero=False), "sm_90a").emulate(a, c)
    (finding,) = caught.value.findings
    assert "Tx.wg.copy(c, total)" in finding.source_line
    assert "gemm_async(total" in finding.notes[0][0].excerpt()[0]


@pytest.mark.parametrize("guard", ["@%p", "@!%p"])
@pytest.mark.parametrize(
    "paths",
    [
        "GUARD bra JOIN; mov.b32 %chosen, 2; JOIN: REST",
        "GUARD bra ELSE; mov.b32 %chosen, 2; bra JOIN; ELSE: mov.b32 %chosen, 3; JOIN: REST",
        "bra LATER; JOIN: REST LATER: GUARD bra JOIN; mov.b32 %chosen, 2; bra JOIN;",
    ],
)
def test_a_branch_around_arithmetic_passes_its_doubt_to_the_results(guard, paths):
    def store(register):
        rest = f"add.u32 %chosen, %chosen, 1; st.global.b32 [%out], {register}; ret;"
        ptx = f"""
        .version 8.0
        .target sm_90
        .address_size 64
        .entry select(.param .u64 out) {{
          .shared .align 4 .b32 unwritten;
          .reg .pred %p;
          .reg .b32 %loaded, %chosen, %other;
          .reg .b64 %out;
          ld.param.u64 %out, [out];
          ld.shared.b32 %loaded, [unwritten];
          mov.b32 %chosen, 1;
          mov.b32 %other, 7;
          setp.eq.u32 %p, %loaded, 5;
          {paths.replace("GUARD", guard).replace("REST", rest)}
        }}"""
        out = np.zeros(1, "int32")
        ws.emulator.launch(ptx, "select", [out], block=(1,))
        return out[0]

    assert store("%other") == 7
    with pytest.raises(ws.EmulationError, match=r"(?s)uninitialized.*stores it"):
        store("%chosen")
