"""How many threads share a row, and how much of it each holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.kernels.parts.scalars import ceildiv
from warpsmith.kernels.rows.vectors import are_contiguous, have_same_alignment, vector_size
from warpsmith.ops import ArrayInfo, DeviceInfo

# From this length on, the group of threads has one for each peeled element.
MIN_PEELED_LENGTH = 512


class RowTiling(NamedTuple):
    """A group of threads holds a chunk of a row in registers, `vectors` vectors in each thread."""

    vector_size: int  # in elements
    vectors: int
    threads: int  # of the group in one CTA
    ctas: int  # of the group; several make a cluster
    one_chunk: bool  # Otherwise all chunks but the last are read twice, the second time from L2.
    contiguous: bool
    peeled: bool  # Rows are misaligned, so the elements around their vectors move one at a time.
    prefetch_distance: int  # Unless it is 0, each CTA prefetches the row this much later into L2.

    @property
    def rows_per_cta(self) -> int:
        """A CTA takes several rows if a warp is enough for each."""
        return 128 // self.threads if self.threads <= 32 else 1


def choose_tiling(
    device: DeviceInfo, arrays: Sequence[ArrayInfo], weights: Sequence[ArrayInfo] = ()
) -> RowTiling:
    """The lengths between two powers of two share two or three tilings, and so their kernels."""
    x = arrays[0]
    size, contiguous = vector_size(*arrays, *weights), are_contiguous(*arrays, *weights)
    can_peel = x.shape[-1] >= MIN_PEELED_LENGTH and contiguous
    peeled = size == 1 and can_peel and all(have_same_alignment(x, y) for y in arrays[1:])
    if peeled:
        size = 16 // x.itemsize
    needed = x.shape[-1] // size
    # A thread holds a multiple of `step` vectors: up to `usual` of them, and never over `most`.
    step, usual, most = (4, 16, 32) if size == 1 else (1, 2 if needed <= 128 else 4, 5)
    group = 1 << ((needed - 1) // usual).bit_length()
    largest_cluster = 8 if device.capability >= 90 else 1
    # Two CTAs of 512 threads share an SM, so that one loads while the other computes.
    if needed <= most * 512 * largest_cluster:
        threads = min(group, 512)
    else:
        threads, most = 1024, usual
    ctas = min(group // threads, largest_cluster)
    vectors = min(
        ceildiv(needed, threads * ctas * step) * step, most, 1 << (needed - 1).bit_length()
    )
    one_chunk = ctas * threads * vectors >= needed
    # Few such large CTAs are resident, so prefetching for those that follow gains up to a tenth.
    distance = device.num_sms // ctas if one_chunk and threads >= 512 and size > 1 else 0
    return RowTiling(size, vectors, threads, ctas, one_chunk, contiguous, peeled, distance)


def choose_persistent_tiling(device: DeviceInfo, arrays: Sequence[ArrayInfo]) -> RowTiling:
    """For groups that hold several tiles, and take one row after another.

    The prefetch distance is the number of groups that fill the GPU.
    """
    size = vector_size(*arrays)
    needed, usual = arrays[0].shape[-1] // size, 16 // size
    threads = min(1 << ((needed - 1) // usual).bit_length(), 512)
    vectors = min(usual, 1 << (needed - 1).bit_length())
    one_chunk, groups = threads * vectors >= needed, device.num_sms * 512 // threads
    return RowTiling(size, vectors, threads, 1, one_chunk, are_contiguous(*arrays), False, groups)
