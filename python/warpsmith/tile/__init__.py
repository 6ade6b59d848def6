"""Adding variants of the tile primitives, and seeing which variants a kernel got."""

from warpsmith.tile.explain import Explanation, Lowered
from warpsmith.tile.registry import (
    DispatchContext,
    DispatchFail,
    TilePrimitiveCall,
    fail,
    list_registered_schedules,
    predicate,
    register_dispatch,
    unregister_dispatch,
)

__all__ = [
    "DispatchContext",
    "DispatchFail",
    "Explanation",
    "Lowered",
    "TilePrimitiveCall",
    "fail",
    "list_registered_schedules",
    "predicate",
    "register_dispatch",
    "unregister_dispatch",
]
