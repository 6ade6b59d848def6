from collections.abc import Sequence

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
