"""Each law of the layout algebra, checked at every element of seeded random layouts."""

import itertools
import math
import random

import pytest

from warpsmith import CompileError
from warpsmith.layout import Axis, ComposeLayout, Iter, S, TileLayout, fusing_thread_axes

THREADS_PER_STEP = {
    "laneid": 1,
    "tid_in_wg": 1,
    "tx": 1,
    "wid_in_wg": 32,
    "warpid": 32,
    "wgid": 128,
}
CHAINS = [["laneid"], ["laneid", "wid_in_wg"], ["laneid", "warpid"], ["tid_in_wg", "wgid"]]
CHAINS += [["wid_in_wg", "wgid"], ["laneid", "wid_in_wg", "wgid"]]


@pytest.fixture(params=range(4))
def cases(request):
    return [random.Random(100 * request.param + i) for i in range(25)]


def random_layout(rng, rank=2, axes=("m", "m", "laneid", "warpid"), most=2):
    """A layout, and a shape whose dimensions are runs of its iters."""
    groups = [
        [rng.choice([1, 2, 2, 3, 4, 5]) for _ in range(rng.randint(1, most))] for _ in range(rank)
    ]
    iters = []
    for extent in reversed([*itertools.chain(*groups)]):
        contiguous = iters and rng.random() < 0.4
        stride = iters[0].extent * iters[0].stride if contiguous else rng.randint(0, 12)
        iters.insert(0, Iter(extent, stride, iters[0].axis if contiguous else rng.choice(axes)))
    replica = [
        Iter(rng.randint(1, 3), rng.randint(1, 9), rng.choice(axes))
        for _ in range(rng.randint(0, 2))
    ]
    offset = {rng.choice(axes): rng.randint(0, 5) for _ in range(rng.randint(0, 2))}
    layout = TileLayout.from_iters(iters, replica, offset)
    if set(axes) == {"m"} and rng.random() < 0.5:
        layout = ComposeLayout(rng.randint(0, 2), rng.randint(1, 2), 2, layout, rng.random() < 0.8)
    return layout, [math.prod(group) for group in groups]


def any_layout(rng, **options):
    return (
        random_layout(rng, axes=["m"], **options)
        if rng.random() < 0.3
        else random_layout(rng, **options)
    )


def nonzero(position):
    return {axis: n for axis, n in position.items() if n}


def add(*positions):
    return nonzero({a: sum(p.get(a, 0) for p in positions) for p in positions for a in p})


def swizzle(layout, position):
    if not isinstance(layout, ComposeLayout):
        return position
    p, M, A = position.get("m", 0), layout.per_element, layout.atom_len
    mask = 2**layout.swizzle_len - 1
    inner = ((p >> (M + A)) & mask) << M
    return nonzero({"m": p ^ (inner if layout.swizzle_inner else ((p >> M) & mask) << (M + A))})


def steps(iters):
    digits = itertools.product(*(range(it.extent) for it in iters))
    return [
        add(*({it.axis.name: d * it.stride} for d, it in zip(ds, iters, strict=True)))
        for ds in digits
    ]


def unswizzled(layout):
    return [
        add(step, {a.name: n for a, n in layout.offset.items()}) for step in steps(layout.shard)
    ]


def places(layout):
    """The position of every element in flat order, from the definition alone."""
    return [swizzle(layout, position) for position in unswizzled(layout)]


def copies(layout):
    return sorted(sorted(step.items()) for step in steps(layout.replica))


def coordinates(shape):
    return [*itertools.product(*map(range, shape))]


def by_coordinate(values, shape):
    return dict(zip(coordinates(shape), values, strict=True))


def test_apply_takes_an_index_a_coordinate_or_digits(cases):
    for rng in cases:
        layout, shape = any_layout(rng)
        expected = places(layout)
        assert [nonzero(layout.apply(i)) for i in range(layout.size())] == expected
        for s in shape, shape[::-1]:
            assert [nonzero(layout.apply(*x, shape=s)) for x in coordinates(s)] == expected
        digits = coordinates([it.extent for it in layout.shard])
        assert [nonzero(layout.apply(*d)) for d in digits] == expected


def test_span_is_one_past_the_last_position(cases):
    for rng in cases:
        layout, _ = random_layout(rng)
        everywhere = [add(p, c) for p in places(layout) for c in steps(layout.replica)]
        for axis in "m", "laneid", "warpid":
            assert layout.span(axis) == 1 + max(p.get(axis, 0) for p in everywhere)
            assert layout.size(axis) == math.prod(
                i.extent for i in layout.shard if i.axis.name == axis
            )
        assert layout.span() == layout.span("m") == layout.storage().span()


def test_storage_keeps_each_slot_and_no_thread(cases):
    for rng in cases:
        layout, _ = random_layout(rng)
        assert layout.storage().get_scope() is None
        assert {p.get("m") for p in places(layout.storage())} == {
            p.get("m") for p in places(layout)
        }


def test_canonical_form_keeps_the_mapping_and_forgets_the_spelling(cases):
    for rng in cases:
        layout, shape = any_layout(rng)
        normal = layout.canonicalize()
        assert (places(normal), copies(normal)) == (places(layout), copies(layout))
        assert normal.canonicalize() == normal
        assert normal.size() == 1 or normal.group(shape)[0].canonicalize() == normal
        if isinstance(layout, TileLayout):
            reordered = TileLayout.from_iters(layout.shard, layout.replica[::-1], layout.offset)
            assert reordered.canonicalize() == normal


def test_fusing_keeps_every_element_in_its_thread(cases):
    def owners(positions):
        return [
            (sum(THREADS_PER_STEP.get(a, 0) * n for a, n in p.items()), p.get("m"))
            for p in positions
        ]

    for rng in cases:
        chain = rng.choice(CHAINS)
        layout, _ = random_layout(rng, axes=["m", *chain])
        whole_chain = [Iter(2, 1, axis) for axis in chain]
        layout = TileLayout.from_iters([*whole_chain, *layout.shard], layout.replica, layout.offset)
        with fusing_thread_axes():
            fused = layout.canonicalize()
        assert len({it.axis for it in fused.shard if it.axis.is_thread()}) == 1
        assert fused.get_scope() == layout.get_scope()
        assert owners(places(fused)) == owners(places(layout))
        assert set(owners(steps(fused.replica))) == set(owners(steps(layout.replica)))


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 2)):
        shape.append(rng.choice([d for d in range(1, size + 1) if size % d == 0]))
        size //= shape[-1]
    return [*shape, size]


def extents_between(layout, seps):
    return [math.prod(it.extent for it in layout.shard[a:b]) for a, b in itertools.pairwise(seps)]


def nests(*shapes):
    """Whether one mixed radix has a boundary wherever any of the shapes has."""
    cuts = sorted({math.prod(shape[:d]) for shape in shapes for d in range(len(shape) + 1)})
    return all(b % a == 0 for a, b in itertools.pairwise(cuts))


def test_group_splits_iters_whenever_that_is_possible(cases):
    for rng in cases:
        layout, own = any_layout(rng)
        shape = random_shape(rng, layout.size())
        if not nests(shape, [it.extent for it in layout.shard]):
            with pytest.raises(CompileError, match="do not split"):
                layout.group(shape)
            continue
        grouped, seps = layout.group(shape)
        assert (extents_between(grouped, seps), places(grouped)) == (shape, places(layout))
        grouped, all_seps = layout.group_many([own, shape])
        assert [extents_between(grouped, seps) for seps in all_seps] == [own, shape]
        assert places(grouped) == places(layout)


def test_permuting_groups_transposes_the_tile(cases):
    for rng in cases:
        layout, shape = any_layout(rng, rank=3, most=1 + rng.randint(0, 1))
        order = rng.sample(range(3), 3)
        grouped, seps = layout.group(shape)
        permuted = grouped.permute_by_groups(seps, order)
        after = by_coordinate(places(permuted), [shape[d] for d in order])
        for x, position in by_coordinate(places(layout), shape).items():
            assert after[tuple(x[d] for d in order)] == position
        order = rng.sample(range(len(layout.shard)), len(layout.shard))
        assert layout.permute_dims(order).shard == tuple(layout.shard[k] for k in order)


@pytest.mark.parametrize("scaled", [True, False])
def test_products_follow_their_law_and_factor_again(cases, scaled):
    for rng in cases:
        inner, inner_shape = any_layout(rng)
        axes = ["m"] if isinstance(inner, ComposeLayout) else ["m", "laneid"]
        outer, outer_shape = random_layout(rng, axes=axes, most=1)
        outer = getattr(outer, "tile_layout", outer)
        shape = [o * i for o, i in zip(outer_shape, inner_shape, strict=True)]
        combine = inner.tile if scaled else inner.direct_sum
        whole = combine(outer, outer_shape, inner_shape)

        def spread(p, inner=inner):
            return {a: n * (inner.span(a) if scaled else 1) for a, n in p.items()}

        at = by_coordinate(places(whole), shape)
        inside = by_coordinate(unswizzled(inner), inner_shape)
        for o, there in by_coordinate(places(outer), outer_shape).items():
            for i, here in inside.items():
                x = tuple(a * n + b for a, n, b in zip(o, inner_shape, i, strict=True))
                assert at[x] == swizzle(inner, add(spread(there), here))
        both = [add(spread(a), b) for a in steps(outer.replica) for b in steps(inner.replica)]
        assert copies(whole) == sorted(sorted(p.items()) for p in both)

        if scaled:
            found_outer = inner.is_tile_inner(whole, shape, inner_shape)
            found_inner = outer.is_tile_outer(whole, shape, outer_shape)
        else:
            interleaved = [*itertools.chain(*zip(outer_shape, inner_shape, strict=True))]
            found_outer = inner.is_direct_sum_right(whole, interleaved, inner_shape)
            found_inner = outer.is_direct_sum_left(whole, interleaved, outer_shape)
        assert (places(found_outer), copies(found_outer)) == (places(outer), copies(outer))
        assert (places(found_inner), copies(found_inner)) == (places(inner), copies(inner))


def test_a_layout_that_is_no_tiling_has_no_factor():
    rows, atom = TileLayout(S[8, 8]), TileLayout(S[4, 4])
    assert atom.is_tile_inner(rows, (8, 8), (4, 4)) is None
    assert TileLayout(S[2, 2]).is_tile_outer(rows, (8, 8), (2, 2)) is None
    assert atom.is_direct_sum_right(rows, (2, 4, 2, 4), (4, 4)) is None


def test_tile_to_tiles_in_row_major_order(cases):
    for rng in cases:
        inner, shape = any_layout(rng)
        tiled = inner.tile_to([2 * shape[0], 3 * shape[1]], shape)
        assert tiled == inner.tile(TileLayout(S[2, 3]), (2, 3), shape)


def must_slice(iters, begin, extent):
    """The three kinds of range that every layout can express."""
    *outer, last = iters
    if not outer:
        return True
    if begin % last.extent == 0 and extent % last.extent == 0:
        return must_slice(outer, begin // last.extent, extent // last.extent)
    room = last.extent - begin % last.extent
    one_carry = (begin // last.extent + 1) % outer[-1].extent != 0
    return extent <= room or (extent == 2 * room and one_carry and outer[-1].axis == last.axis)


def test_a_slice_is_the_layout_of_its_box(cases):
    for rng in cases:
        layout, (size,) = any_layout(rng, rank=1, most=3)
        whole = places(layout)
        for _ in range(20):
            begin, end = sorted(rng.sample(range(size + 1), 2))
            part = layout.slice([size], [(begin, end)])
            if part is None:
                assert not must_slice(layout.shard, begin, end - begin)
            else:
                assert (places(part), copies(part)) == (whole[begin:end], copies(layout))


def test_dimensions_slice_independently(cases):
    for rng in cases:
        layout, shape = any_layout(rng)
        box = [sorted(rng.sample(range(n + 1), 2)) for n in shape]
        if part := layout.slice(shape, box):
            at = by_coordinate(places(layout), shape)
            assert places(part) == [at[x] for x in itertools.product(*(range(*r) for r in box))]


def test_unpack_splits_every_element_and_pack_undoes_it(cases):
    for rng in cases:
        layout, _ = any_layout(rng)
        n = rng.choice([2, 4] if isinstance(layout, ComposeLayout) else [2, 3, 4])

        def scale(p, n=n):
            return {**p, "m": n * p.get("m", 0)}

        unpacked = layout.unpack(n)
        assert places(unpacked) == [
            add(scale(p), {"m": j}) for p in places(layout) for j in range(n)
        ]
        assert steps(unpacked.replica) == [nonzero(scale(p)) for p in steps(layout.replica)]
        assert unpacked.pack(n) == layout


def test_broadcast_repeats_elements(cases):
    for rng in cases:
        layout, _ = any_layout(rng)
        assert places(layout.broadcast(3)) == [p for p in places(layout) for _ in range(3)]
        assert places(layout.broadcast(2, 0)) == 2 * places(layout)


def test_a_reduction_stays_with_the_threads_that_held_its_row(cases):
    def threads(layout, positions):
        everywhere = (add(p, c) for p in positions for c in steps(layout.replica))
        return {(p.get("laneid"), p.get("warpid")) for p in everywhere}

    for rng in cases:
        layout, (rows, cols) = random_layout(rng)
        reduced = layout.reduce((rows, cols))
        assert reduced.span() == reduced.size(Axis.m)
        for r, position in enumerate(places(reduced)):
            row = places(layout)[r * cols : (r + 1) * cols]
            assert threads(reduced, [position]) == threads(layout, row)
