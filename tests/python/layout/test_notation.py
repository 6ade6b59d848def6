import xml.etree.ElementTree as xml

import pytest

from warpsmith import CompileError, layout
from warpsmith._core.expr import var
from warpsmith.layout import (
    Axis,
    ComposeLayout,
    Iter,
    R,
    S,
    TileLayout,
    laneid,
    tid_in_wg,
    warpid,
    wgid,
)


def test_replicas_and_offsets_accumulate():
    made = TileLayout(
        S[4, 8] + R[2 : 1 @ laneid] + R[2 : 1 @ warpid] + 3 @ warpid + 64 + 1 @ warpid
    )
    assert made.shard == (Iter(4, 8), Iter(8, 1))
    assert made.replica == (Iter(2, 1, laneid), Iter(2, 1, warpid))
    assert made.offset == {Axis.m: 64, warpid: 4}
    assert made.get_scope() == ("thread", "cta")
    assert eval(repr(made), vars(layout)) == made


def test_trivial_layouts_and_bare_swizzles():
    assert TileLayout(S[4, 1, 8]).is_trivial()
    assert not TileLayout(S[4, 8] + 1).is_trivial()
    assert ComposeLayout(3, 3, 3, TileLayout(S[8, 64])).is_swizzle()
    assert TileLayout(S[(2, 4) : (8, 1)]).apply(13) == {"m": 25}


def test_run_time_extents_and_starts():
    n, i = var("n", "uint32"), var("i", "int32")
    grouped, seps = TileLayout(S[n * 64]).group((n, 64))
    assert (grouped, seps) == (TileLayout(S[n, 64]), [0, 1, 2])
    assert TileLayout(S[100, 7]).slice((100, 7), [(i, i + 3), (0, 7)]) == TileLayout(
        S[3, 7] + i * 7
    )
    blocks = TileLayout(S[(4, 6) : (100, 1)])
    assert blocks.slice([24], [(i * 6, i * 6 + 12)]) == TileLayout(S[(2, 6) : (100, 1)] + i * 100)
    assert blocks.slice([24], [(i, i + 2)]) is None


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: S[4] + S[8], "has two"),
        (lambda: S[(4, 8) : (1,)], "2 extents need as many strides, not 1"),
        (lambda: Axis.get("lane"), "no axis named 'lane'"),
        (lambda: TileLayout(S[4:0.5]), "made of integers"),
        (lambda: TileLayout(S[(2,) * 65 : (1,) * 65]), "at most 64 iters"),
        (lambda: TileLayout(S[(2, 2) : (1 @ wgid, 1 @ laneid)]).get_scope(), "leave a gap"),
        (lambda: TileLayout(S[(2, 2) : (32 @ tid_in_wg, 1 @ laneid)]).get_scope(), "overlap"),
        (lambda: TileLayout(S[4, 4]).tile_to((8, 6), (4, 4)), "not a whole number"),
        (lambda: TileLayout(S[4, 4]).group((4, 8)), "32 elements, but its layout has 16"),
        (lambda: TileLayout(S[4, 4] + 1).pack(2), "offset 1 is not a multiple of 2"),
        (lambda: TileLayout(S[4, 4]).permute_dims([0, 0]), "not an order"),
        (lambda: ComposeLayout(3, 3, 2, TileLayout(S[512])), "atom_len >= swizzle_len"),
        (lambda: ComposeLayout(0, 1, 1, TileLayout(S[4 : 1 @ laneid])), "axis m"),
        (lambda: TileLayout(S[1024, 1024]).draw(), "1 to 32768 elements"),
    ],
)
def test_mistakes_are_refused(make, reason):
    with pytest.raises(CompileError, match=reason):
        make()


def test_a_table_shows_threads_and_registers():
    rows = layout.mma_fragment_layout("C", (16, 8)).draw((16, 8)).table().splitlines()
    assert rows[3 + 9].split()[:4] == ["9", "T4:2", "T4:3", "T5:2"]
    shared_by_four = layout.mma_fragment_layout("C", (16, 8)).reduce((16, 8))
    assert str(shared_by_four.draw((16,))).split()[-1] == "T28-31:1"


def test_a_picture_shows_banks(tmp_path):
    layout.mma_atom_layout("float16", 3).draw(dtype="float16").save(tmp_path / "atom.svg")
    labels = [node.text for node in xml.parse(tmp_path / "atom.svg").iterfind("{*}text")]
    assert labels[1] == "<element offset>:b<bank>"
    assert labels[2 + 64 + 65 :][:2] == ["1", "72:b4"]
