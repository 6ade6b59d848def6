"""Compiled kernels."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from warpsmith import gpu, nvrtc
from warpsmith._core import emulator, ir, runtime
from warpsmith.emulator.profile import Profile
from warpsmith.errors import ArgumentError, CompileError, DeviceError, hides_internal_frames
from warpsmith.explanation import Explanation
from warpsmith.runtime.arrays import as_in_gpu_memory
from warpsmith.runtime.emulating import Emulation, launcher
from warpsmith.runtime.launch_checks import Check, emulation_options
from warpsmith.runtime.sass import disassemble

__all__ = ["Executable", "Resources", "compile"]


class Compilable(Protocol):
    """What compiling needs of a `ws.PrimFunc`."""

    ir: ir.Function

    def script(self) -> str:
        """The function as source text."""


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a kernel uses, by the assembler's report; of several, the largest of each figure."""

    registers: int  # of a thread, at the kernel's entry
    shared_bytes: int  # of a CTA, static and dynamic together
    spill_bytes: int  # spill stores and loads together
    stack_bytes: int  # of a thread's local memory
    warnings: list[str]  # such as a serialised wgmma or an ignored setmaxnreg


class Executable(runtime.Launcher):
    """A compiled function, made by `ws.compile`.

    A call launches it on the current stream of the tensors' framework, and does not wait.
    `.names` are the symbols of its kernels in the PTX and the cubin, and `.name` is the first.
    """

    def __init__(self, function: Compilable, arch: str | None, fast_math: bool) -> None:
        self.function = function
        self._arch = arch
        self._fast_math = fast_math
        self._modules: dict[str, runtime.Module] = {}
        self._binaries: dict[str, nvrtc.Binary] = {}
        self._for_target: dict[str, Executable] = {}
        self._warned: set[tuple[str, str, int]] = set()
        # Not cached_property, whose lock before Python 3.12 a forked child may find held.
        self._chosen_arch = arch
        self._emulated: dict[bool, tuple[runtime.Module, list[tuple[emulator.Kernel, int]]]] = {}
        # Asking for the GPU starts CUDA, which a forked child then cannot use. So that waits,
        # unless the tile calls suit none of the usual targets.
        try:
            self._first = self._lower(arch)
        except CompileError:
            if arch is not None or not gpu.available():
                raise
            self._first = self._lower(gpu.current().arch)
        super().__init__(self._first)
        self.names = self._first.entries
        self.name = self.names[0]
        if arch is not None:
            self._binary(arch)

    def emulate(
        self,
        *args: object,
        check: Check = True,
        seed: int = 0,
        max_steps: int = emulator.DEFAULT_MAX_STEPS,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        """Runs the kernel's PTX on the CPU, with NumPy arrays that it writes in place.

        What it finds wrong raises EmulationError. The options are as for `ws.emulator.launch`.
        """
        options = emulation_options(check, seed, max_steps, device, 0, threads)
        self._run_emulated(args, bool(check), options)

    def profile(
        self,
        *args: object,
        device: str | None = None,
        seed: int = 0,
        max_steps: int = emulator.DEFAULT_MAX_STEPS,
        threads: int | None = None,
    ) -> Profile:
        """Runs the kernel as `emulate(..., check=False)` does, and counts what each line does.

        The result prints as a table, and says which limit of `device` binds.
        """
        options = emulation_options(False, seed, max_steps, device, 0, threads, profile=True)
        self._run_emulated(args, False, options)
        return Profile.of(options)

    @hides_internal_frames
    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes `path`.h and `path`.c, which launch the function from C or C++ on `.arch`.

        They need only the CUDA driver. The names of their functions begin with that of the files.
        """
        folder, stem = os.path.split(re.sub(r"\.[ch]$", "", os.fspath(path)))
        if not re.fullmatch(r"\w[\w .+-]*", stem):
            raise ArgumentError(
                f"{os.fspath(path)!r} does not end in a name for the two files, such as out/gemm"
            )
        texts = self._module().export(self.arch, self.cubin, stem)
        files = [Path(folder, stem + suffix) for suffix in (".h", ".c")]
        for file in files:
            if file.exists() and b"exported by Warpsmith" not in file.read_bytes().split(b"\n")[0]:
                raise ArgumentError(
                    f"{file} is not an earlier export: remove it, or choose another name"
                )
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file, text in zip(files, texts, strict=True):
            file.write_text(text, encoding="utf-8")

    @property
    def arch(self) -> str:
        """The target of `.ptx`, `.cubin`, `.resources` and `.emulate`.

        It is the one given to `ws.compile`; else that of the present GPU, if the kernel runs
        there; else the lowest on which it does.
        """
        self._chosen_arch = self._chosen_arch or self._choose_arch()
        return self._chosen_arch

    @property
    def source(self) -> str:
        """The generated CUDA C++."""
        return self._module().source

    @property
    def ptx(self) -> str:
        """The PTX that NVRTC made of the source, and assembled."""
        return self._binary(self.arch).ptx

    @property
    def cubin(self) -> bytes:
        """The machine code."""
        return self._binary(self.arch).cubin

    @property
    def sass(self) -> str:
        """The machine code as text, with Python lines. It needs `pip install warpsmith[sass]`."""
        return disassemble(self.cubin)

    @property
    def written(self) -> list[str]:
        """The tensor parameters that the kernel may write, by name."""
        pairs = zip(self.function.ir.params, self._first.written, strict=True)
        return [param.name for param, written in pairs if written and param.var.dtype == "handle"]

    @property
    def resources(self) -> Resources:
        """Registers, shared memory, spills and the assembler's warnings."""
        log = self._binary(self.arch).log
        report = runtime.Resources(log)
        kernels = zip(self.names, self._module().dynamic_shared_bytes, strict=True)
        return Resources(
            registers=report.registers,
            shared_bytes=max(
                runtime.Resources(log, name).static_shared_bytes + dynamic
                for name, dynamic in kernels
            ),
            spill_bytes=report.spill_bytes,
            stack_bytes=report.stack_bytes,
            warnings=[self._placed(warning) for warning in report.warnings],
        )

    def explain(self) -> Explanation:
        """For each tile call: its variant, instructions, vector width and bank conflicts."""
        return Explanation.of(self._module().tile_choices)

    def __repr__(self) -> str:
        return f"<Executable {self.name} for {self._arch or 'any target'}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Executable, (self.function, self._arch, self._fast_math)

    def _run_emulated(
        self, args: Sequence[object], checked: bool, options: emulator.Options
    ) -> None:
        module, kernels = self._for_emulator(checked)
        with contextlib.ExitStack() as stack:
            packed = tuple(stack.enter_context(as_in_gpu_memory(arg)) for arg in args)
            runtime.emulate(module, kernels, packed, options)

    def _for_emulator(
        self, checked: bool
    ) -> tuple[runtime.Module, list[tuple[emulator.Kernel, int]]]:
        """The module, and each of its kernels with the registers that a thread of it has.

        Checks that need the compiler's help are in a second build, which no GPU runs.
        """
        if checked not in self._emulated:
            binary, module = self._binary(self.arch), self._module()
            ptx = binary.ptx
            if checked and (module := module.for_emulator()).source != self.source:
                ptx = nvrtc.compile(
                    module.source, self.arch, fast_math=self._fast_math, assemble=False
                ).ptx
            kernels = [
                (emulator.Kernel(ptx, name), runtime.Resources(binary.log, name).registers)
                for name in self.names
            ]
            self._emulated[checked] = module, kernels
        return self._emulated[checked]

    def _placed(self, warning: str) -> str:
        """The assembler names no line, so a warning gets that of the instruction it is about."""
        module = self._module()
        lines = {"setmaxnreg": module.first_setmaxnreg(), "wgmma.": module.first_wgmma()}
        for word, span in lines.items():
            if word in warning and span:
                return f"{span.file}:{span.line}: {warning}"
        return warning

    def _written_arguments(self, args: Sequence[object]) -> list[tuple[str, object]]:
        """The tensors and tensor maps among `args` that the kernel may write, with their names."""
        rows = zip(self.function.ir.params, self._module().written, args, strict=False)
        return [
            (param.name, arg)
            for param, written, arg in rows
            if written and param.var.dtype in ("handle", "tensormap")
        ]

    def _choose_arch(self) -> str:
        if gpu.available():
            present = gpu.current().arch
            with contextlib.suppress(CompileError):
                self._module(present).check_arch(present, nvrtc.version())
                return present
        # With no such target, any will do to get the error that names an instruction.
        return self._first.lowest_arch() or "sm_90a"

    def _module(self, arch: str | None = None) -> runtime.Module:
        """The lowered function, by default for `.arch`."""
        if not self._first.depends_on_target:
            return self._first
        arch = arch or self.arch
        module = self._modules.get(arch) or self._lower(arch)
        self._warn_of_slow_variants(module)
        return module

    def _lower(self, arch: str | None) -> runtime.Module:
        to_ptx = functools.partial(nvrtc.probe, fast_math=self._fast_math)
        module = runtime.Module(self.function.ir, arch, self._fast_math, to_ptx)
        self._modules[arch or module.dispatched_for] = module
        return module

    def _warn_of_slow_variants(self, module: runtime.Module) -> None:
        for choice in module.tile_choices:
            message = f"Tx.{choice.op} uses its {choice.variant} variant: {choice.warning}"
            warning = message, choice.span.file, choice.span.line
            if choice.warning and warning not in self._warned:
                self._warned.add(warning)
                warnings.warn_explicit(message, UserWarning, choice.span.file, choice.span.line)

    @hides_internal_frames
    def _binary(self, arch: str) -> nvrtc.Binary:
        if arch not in self._binaries:
            module = self._module(arch)
            module.check_arch(arch, nvrtc.version())
            self._binaries[arch] = nvrtc.compile(module.source, arch, fast_math=self._fast_math)
        return self._binaries[arch]

    def _call_emulated(self, block: Emulation, args: Sequence[object]) -> None:
        """Called in place of a launch, inside `ws.emulating`."""
        if self._arch is None:
            if block.arch not in self._for_target:
                self._for_target[block.arch] = Executable(
                    self.function, block.arch, self._fast_math
                )
            return self._for_target[block.arch]._call_emulated(block, args)
        if not runtime.runs_on(self._arch, block.arch):
            raise DeviceError(
                f"{self.name} was compiled for {self._arch}, which the emulated {block.arch} "
                "cannot run: leave out arch="
            )
        if launch := launcher.get():
            return launch(self, block, args)
        return self.emulate(*args, check=block.check, seed=block.seed, max_steps=block.max_steps)

    def _load(self, ordinal: int) -> None:
        """Called by the first launch on each GPU."""
        device = gpu.Gpu.at(ordinal)
        arch = self._arch or device.arch
        if not runtime.runs_on(arch, device):
            raise DeviceError(
                f"{self.name} was compiled for {arch}, which the {device.name} ({device.arch}) "
                "cannot run: leave out arch=, or use .emulate(...)"
            )
        self._add_kernels(device, self._module(arch), self._binary(arch).cubin)


@hides_internal_frames
def compile(
    function: Compilable, arch: str | None = None, *, fast_math: bool = False
) -> Executable:
    """Compiles a kernel.

    With `arch`, such as "sm_90a", instructions are checked against it and NVRTC runs now. Without,
    both wait until a launch names the GPU. Neither starts CUDA. Arithmetic is IEEE unless
    `fast_math` is set.
    """
    if not isinstance(getattr(function, "ir", None), ir.Function):
        raise TypeError(
            f"ws.compile takes a kernel, not {type(function).__name__}: use @T.prim_func, "
            "or call .specialize(...) of a @T.jit kernel"
        )
    if not isinstance(arch, str | None):
        raise TypeError(f'arch is the name of a target, such as "sm_90a", not {arch!r}')
    return Executable(function, arch, bool(fast_math))
