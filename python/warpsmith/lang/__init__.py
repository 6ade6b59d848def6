"""The parts that pipelined kernels share, written in the kernel language. See docs/lang.md."""

from warpsmith.lang.barriers import MBarrier, TCGen05Bar, TMABar
from warpsmith.lang.descriptors import SmemDescriptor
from warpsmith.lang.launch_control import ClusterLaunchControlScheduler, query_cancel_first_ctaid_x
from warpsmith.lang.pipeline import (
    Pipeline,
    PipelineConsumer,
    PipelineProducer,
    PipelineState,
    Stage,
)
from warpsmith.lang.pools import SMEMPool, TMEMPool
from warpsmith.lang.raster import FastDivisor, RasterOrder
from warpsmith.lang.roles import PingPongBarrier, WarpgroupRole, WarpRole
from warpsmith.lang.schedulers import (
    ClusterPersistentScheduler2D,
    FlashAttentionLinearScheduler,
    FlashAttentionLPTScheduler,
    GroupMajor3D,
    IndexedTripleTileScheduler,
    RasterScheduler,
)

__all__ = [
    "ClusterLaunchControlScheduler",
    "ClusterPersistentScheduler2D",
    "FastDivisor",
    "FlashAttentionLPTScheduler",
    "FlashAttentionLinearScheduler",
    "GroupMajor3D",
    "IndexedTripleTileScheduler",
    "MBarrier",
    "PingPongBarrier",
    "Pipeline",
    "PipelineConsumer",
    "PipelineProducer",
    "PipelineState",
    "RasterOrder",
    "RasterScheduler",
    "SMEMPool",
    "SmemDescriptor",
    "Stage",
    "TCGen05Bar",
    "TMABar",
    "TMEMPool",
    "WarpRole",
    "WarpgroupRole",
    "query_cancel_first_ctaid_x",
]
