from collections.abc import Sequence

from warpsmith._core import _Bound

class GemmTiling(_Bound):
    """cpp/tuning/gemm_model.h explains the fields."""

    def __init__(
        self,
        *,
        swap_ab: float,
        m: float,
        n: float,
        cluster_m: float,
        cluster_n: float,
        cluster_splits: float,
        k_tiles_per_grid_split: float,
        resident_clusters: float,
        raster_group: float,
        row_shift_step: float,
        column_shift_step: float,
        a_requests: float,
        b_requests: float,
        compute: float,
        energy: float,
        per_tile: float,
        once: float,
        handicap: float,
    ) -> None: ...

class GemmModel(_Bound):
    def __init__(
        self,
        tilings: Sequence[GemmTiling],
        *,
        num_sms: float,
        tile_k: float,
        itemsize: float,
        cold_load: float,
        multicast_load: float,
        zero_fill: float,
        tpc_sharing: float,
        l2_load: float,
        contention: float,
        dram_bytes_per_nanosecond: float,
        l2_bytes: float,
        refetch: float,
        reread: float,
        mma_energy: float,
        dram_energy: float,
    ) -> None: ...
    def estimate(self, tiling: int, count: float, m: float, n: float, k: float, /) -> float | None:
        """The nanoseconds of the tiling with this number, if it suits the shape."""

    def ranked(self, rank: int, count: float, m: float, n: float, k: float, /) -> int | None:
        """The number of the tiling that has `rank` better ones, if there is one."""
