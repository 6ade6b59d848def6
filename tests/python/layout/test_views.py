"""Views of buffers address what the same views of a NumPy array hold."""

import numpy as np
import pytest

from warpsmith import CompileError, T
from warpsmith.layout import (
    S,
    TileLayout,
    laneid,
    mma_shared_layout,
    tmem_datapath_layout,
    wg_local_layout,
)

SHAPE = (2, 16, 64)
LAYOUTS = [
    "default",
    TileLayout(S[SHAPE : (2000, 72, 1)] + 8),
    mma_shared_layout("float16", 2, SHAPE),
]


def shared(layout="default", shape=SHAPE, dtype="float16", **options):
    return T.Buffer(shape, dtype, scope="shared", layout=layout, **options).build("tile")


def addresses(buffer):
    offsets = [int(buffer.elem_offset_of(index, inner=False)) for index in np.ndindex(buffer.shape)]
    return np.reshape(offsets, buffer.shape)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "view, expected",
    [
        (lambda b: b.view(32, -1, 8), lambda a: a.reshape(32, -1, 8)),
        (lambda b: b.permute(2, 0, 1), lambda a: a.transpose(2, 0, 1)),
        (lambda b: b.sub[1, 3:9, 32:], lambda a: a[1, 3:9, 32:]),
        (lambda b: b.sub[:, 1::4, 8:16].sub[1, 2], lambda a: a[1, 9, 8:16]),
        (
            lambda b: b.tile(2, (2, 4, -1))[:, 3, :],
            lambda a: a.reshape(2, 16, 2, 4, 8)[:, :, :, 3].reshape(2, 16, 16),
        ),
        (lambda b: b.tile((1, (4, 4)), (2, (8, 8)))[2, 1, :, 5], lambda a: a[:, 9, 5::8]),
        (
            lambda b: b.rearrange("s (a r) c -> (r s) (a c)", a=2),
            lambda a: a.reshape(2, 2, 8, 64).transpose(2, 0, 1, 3).reshape(16, 128),
        ),
        (lambda b: b.view("uint32"), lambda a: a[:, :, ::2] // 2),
        (
            lambda b: b.sub[1, 2:4].view("uint8"),
            lambda a: (2 * a[1, 2:4, :, None] + [0, 1]).reshape(2, 128),
        ),
    ],
)
def test_a_view_keeps_every_address(layout, view, expected):
    buffer = shared(layout)
    np.testing.assert_array_equal(addresses(view(buffer)), expected(addresses(buffer)))


def test_strides_place_elements_whatever_the_layout_argument():
    assert addresses(shared(shape=(2, 3), strides=(1, 4)).permute(1, 0)).tolist() == [
        [0, 1],
        [4, 5],
        [8, 9],
    ]


def test_chunk_gives_a_region():
    assert repr(shared().chunk((None, None, 4))[1, :, 2]) == "tile[1:2, 0:16, 32:48]"


def test_local_is_a_threads_own_storage():
    tile = T.Buffer((128, 6), scope="local", layout=wg_local_layout(6)).build("tile")
    assert (tile.local().shape, tile.local(2, 3).shape) == ((6,), (2, 3))
    assert addresses(tile.sub[:, 2:4].local()).tolist() == [2, 3]
    with pytest.raises(CompileError, match=r"(?s)spread over threads.*tile\.local\(\)"):
        tile[0, 0]


def test_a_view_of_tensor_memory_moves_by_whole_cells():
    layout = tmem_datapath_layout("D", 128, 64)
    tile = T.Buffer((128, 64), "float16", scope="tmem", layout=layout, allocated_addr=32).build()
    assert int(tile.sub[:, 16:].allocated_addr[0]) == 40
    assert tile.view("float32").layout == tmem_datapath_layout("D", 128, 32)
    with pytest.raises(CompileError, match="32-bit cell"):
        tile.sub[:, 3:]


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: shared().view(7, -1), r"2048 elements, which do not make the shape \(7, -1\)"),
        (lambda: shared().view(64, 64), "do not make the shape"),
        (lambda: shared().view(64, 32, layout=TileLayout(S[(64, 32) : (40, 1)])), "spans 2552"),
        (lambda: shared(shape=(4, 3)).view("float32"), "last extent 3"),
        (lambda: shared().local(100), "do not make the shape"),
        (lambda: shared().permute(0, 1), "not an order"),
        (lambda: shared().sub[2], "outside dimension 0"),
        (lambda: shared().sub[:, ::3], "dividing the extent 16"),
        (lambda: shared(LAYOUTS[2]).sub[:, :, 8:48], "no layout describes"),
        (lambda: shared().chunk((None, 3, None))[0, 0], "not 3 equal parts"),
        (lambda: shared().tile(1, (4, 4))[:, :], "at least one factor"),
        (lambda: shared().rearrange("s (a b) c -> s a b c"), "all but one of a, b"),
        (lambda: shared().rearrange("s r c -> s r"), "once on each side"),
        (lambda: shared(TileLayout(S[16, 64])), "2048 elements, but its layout has 1024"),
        (lambda: shared(TileLayout(S[2048 : 1 @ laneid])), "cannot use the axis laneid"),
    ],
)
def test_impossible_views_are_refused(make, reason):
    with pytest.raises(CompileError, match=reason):
        make()
