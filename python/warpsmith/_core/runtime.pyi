from collections.abc import Callable, Sequence

class Resources:
    def __init__(self, log: str) -> None: ...
    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_bytes: int
    warnings: list[str]

class Binary:
    cubin: bytes
    ptx: str
    log: str

class DiskCache:
    def __init__(self, directory: bytes, capacity: int, build: str) -> None: ...

class Nvrtc:
    def __init__(self, path: str) -> None: ...
    def version(self) -> tuple[int, int]: ...
    def compile(
        self,
        source: str,
        arch: str,
        fast_math: bool,
        include_folders: Sequence[str],
        cache: DiskCache | None,
    ) -> Binary: ...

class Gpu:
    @staticmethod
    def at(ordinal: int) -> Gpu: ...
    @staticmethod
    def current() -> Gpu: ...
    ordinal: int
    name: str
    arch: str
    capability: tuple[int, int]
    multiprocessors: int
    max_shared_bytes: int
    l2_bytes: int
    def synchronize(self) -> None: ...

def driver_version() -> tuple[int, int]: ...

class GpuKernel:
    def __init__(self, gpu: Gpu, cubin: bytes, entry: str) -> None: ...
    def launch(
        self,
        parameters: Sequence[bytes],
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int],
        shared_bytes: int,
    ) -> None: ...

class DeviceMemory:
    def __init__(self, gpu: Gpu, bytes: int) -> None: ...
    gpu: Gpu
    address: int
    bytes: int
    def upload(self, source: int) -> None: ...
    def download(self, destination: int) -> None: ...
    def clear(self, stream: int) -> None: ...

class DeviceArray:
    def __init__(
        self, memory: DeviceMemory, dtype: str, shape: Sequence[int], strides: Sequence[int]
    ) -> None: ...
    def _capsule(self, versioned: bool) -> object: ...

class Event:
    def microseconds_since(self, start: Event) -> float: ...

class Graph: ...

class Stream:
    def __init__(self, gpu: Gpu) -> None: ...
    handle: int
    def record(self) -> Event: ...
    def synchronize(self) -> None: ...
    def capture(self, work: Callable[[], None]) -> Graph: ...
    def replay(self, graph: Graph) -> None: ...

def fallback_stream() -> int: ...
def set_fallback_stream(stream: int) -> None: ...
