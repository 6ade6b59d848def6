"""Kernels as PyTorch operators. Importing this also registers those of the library."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from warpsmith import kernels
from warpsmith._core.ir import Param
from warpsmith.builder.function import PrimFunc
from warpsmith.errors import ArgumentError, CompileError
from warpsmith.executable import Executable, compile
from warpsmith.ops import Op
from warpsmith.ops.pytorch import gradients
from warpsmith.ops.pytorch.operators import Operator
from warpsmith.parser.decorators import Jit
from warpsmith.tools.tuning import Tuned

__all__ = ["custom_op"]

_Kernel = PrimFunc | Executable | Jit | Tuned
_Function = Callable[..., Any]

_times_named: collections.Counter[str] = collections.Counter()
_autograd_libraries: dict[str, torch.library.Library] = {}
_families: dict[str, _Family] = {}

for _each in vars(kernels).values():
    if isinstance(_each, type) and issubclass(_each, Op):
        Operator.of(_each)


class _Description(NamedTuple):
    """What `custom_op` was told of a kernel."""

    name: str
    outputs: Mapping[str, _Function]
    backward: _Function | None


@overload
def custom_op(
    kernel: _Kernel,
    name: str | None = None,
    *,
    outputs: Mapping[str, _Function] | None = None,
    backward: _Function | None = None,
) -> _Function: ...
@overload
def custom_op(
    *,
    name: str | None = None,
    outputs: Mapping[str, _Function] | None = None,
    backward: _Function | None = None,
) -> Callable[[_Kernel], _Function]: ...
def custom_op(
    kernel: _Kernel | None = None,
    name: str | None = None,
    *,
    outputs: Mapping[str, _Function] | None = None,
    backward: _Function | None = None,
) -> _Function:
    """An operator that launches `kernel`, and that `torch.compile` traces with no graph break.

    It takes the kernel's arguments, and by keyword the constants of a jit or autotuned one. The
    tensors that it changes are found from the kernel's code. `name` is like "mylib::scale"; by
    default it is made from the kernel's.

    `outputs` gives, for the name of a parameter, a function that allocates that tensor from the
    other arguments and the constants. The operator then returns those tensors, and does not take
    them. `backward(grads, outputs, *arguments, **constants)` returns a gradient, or None, for each
    argument; its first two parameters are tuples.
    """
    if kernel is None:
        return functools.partial(custom_op, name=name, outputs=outputs, backward=backward)
    if isinstance(kernel, Jit | Tuned):
        own_name = vars(kernel)["__name__"]
    else:
        kernel = kernel if isinstance(kernel, Executable) else compile(kernel)
        own_name = kernel.name
    if name is None:
        _times_named[own_name] += 1
        name = f"warpsmith::{own_name}_{_times_named[own_name]}"
    description = _Description(name, dict(outputs or {}), backward)
    if isinstance(kernel, Executable):
        return _define(description, kernel, [kernel], {})
    family = _families[name] = _Family(description, kernel)
    torch.compiler.allow_in_graph(_call_family)

    def operator(*args: Any, **constants: Any) -> Any:
        return _call_family(name, args, constants)

    functools.update_wrapper(operator, kernel, updated=())
    del vars(operator)["__wrapped__"]  # Its signature is not the kernel's.
    vars(operator)["operator_for"] = family.operator_for
    return operator


def _call_family(name: str, args: Sequence[Any], constants: Mapping[str, Any]) -> Any:
    return _families[name].operator_for(*args, **constants)(*args)


class _Checked(torch.library.CustomOpDef):  # type: ignore[misc, unused-ignore]
    """Sees a call before the dispatcher, which makes a number of a tensor, and loses its graph."""

    title: str
    names: list[str]
    scalars: list[int]

    def __call__(self, *args: Any, **named: Any) -> Any:
        _refuse_keywords(self.title, self.names, named)
        for index in self.scalars:
            if index < len(args):
                _check_number(self.title, self.names[index], args[index])
        return super().__call__(*args, **named)


def _refuse_keywords(title: str, names: Sequence[str], named: Mapping[str, Any]) -> None:
    for name in named:
        if name in names:
            raise ArgumentError(f"{title}: pass '{name}' by position; only constants go by keyword")


def _check_number(title: str, name: str, x: Any) -> None:
    if isinstance(x, torch.Tensor) and gradients.tracked(title, [name], [x]):
        raise ArgumentError(
            f"{title}: '{name}' requires grad, but the kernel takes it as a number, which has no "
            "gradient: declare it as a buffer of one element, or pass .detach()"
        )


class _Family:
    """The operators of a jit or autotuned kernel: one for each set of constants and dtypes."""

    def __init__(self, description: _Description, kernel: Jit | Tuned) -> None:
        self._description, self._kernel = description, kernel
        self._operators: dict[tuple[Any, ...], _Function] = {}

    def operator_for(self, *args: Any, **constants: Any) -> _Function:
        """The registered operator that this call goes to, as `torch.library.opcheck` takes it."""
        for name, x in constants.items():
            _check_number(self._description.name, name, x)
        symbolic = torch.SymInt, torch.SymFloat, torch.SymBool
        constants = {
            key: guard_scalar(x) if isinstance(x, symbolic) else x
            for key, x in sorted(constants.items())
        }
        # The text tells 1 from 1.0, and keeps graphs that are cached on disk apart.
        text = repr((constants, [getattr(x, "dtype", None) for x in args]))
        key = text, *constants.values()
        if key not in self._operators:
            suffix = f"{hashlib.sha256(text.encode()).hexdigest()[:12]}_{len(self._operators)}"
            description = self._description._replace(name=f"{self._description.name}_{suffix}")
            launch = functools.partial(self._kernel, **constants)
            versions = self._versions(args, constants)
            self._operators[key] = _define(description, launch, versions, constants)
        return self._operators[key]

    def _versions(self, args: Sequence[Any], constants: dict[str, Any]) -> list[Executable]:
        """Each kernel that the call may launch."""
        kernel = self._kernel
        jit = kernel if isinstance(kernel, Jit) else kernel.kernel
        absent = [name for name, x in constants.items() if x is None]
        _refuse_keywords(self._description.name, jit.passed_with(absent), constants)
        names = jit.passed_with(constants)
        _check_outputs(self._description, names)
        arguments = _with_outputs(self._description, names, args, constants)
        constants = jit.constants_for([arguments[name] for name in names], **constants)
        if isinstance(kernel, Jit):
            return [compile(kernel.specialize(**constants))]
        candidates, versions = kernel.candidates(**constants), []
        for candidate in candidates:
            with contextlib.suppress(CompileError):
                versions.append(compile(candidate))
        return versions or [compile(candidates[0])]


def _check_outputs(description: _Description, names: Sequence[str]) -> None:
    if unknown := [name for name in description.outputs if name not in names]:
        raise ArgumentError(f"{description.name}: the kernel has no parameter {unknown[0]!r}")
    if description.backward and not description.outputs:
        raise ArgumentError(f"{description.name}: a backward function needs outputs=")


def _with_outputs(
    description: _Description, names: Sequence[str], args: Sequence[Any], constants: dict[str, Any]
) -> dict[str, Any]:
    """All the kernel's arguments, by name."""
    inputs = [name for name in names if name not in description.outputs]
    if len(args) != len(inputs):
        raise ArgumentError(f"{description.name} takes the arguments {', '.join(inputs)}")
    made = {name: make(*args, **constants) for name, make in description.outputs.items()}
    return {**dict(zip(inputs, args, strict=True)), **made}


def _written(versions: Sequence[Executable]) -> set[str]:
    for compiled in versions:
        if span := compiled._first.first_indirect_write():
            raise ArgumentError(
                f"{compiled.name} writes through an address that is no argument, at {span.file}:"
                f"{span.line}, which torch.compile would not know: launch it in a "
                "torch.library.custom_op of your own, which names those tensors in mutates_args"
            )
    if not (written := {name for compiled in versions for name in compiled.written}):
        raise ArgumentError(f"{versions[0].name} writes no tensor, so torch.compile would drop it")
    return written


def _define(
    description: _Description,
    launch: _Function,
    versions: Sequence[Executable],
    constants: dict[str, Any],
) -> _Function:
    name, outputs, backward = description
    params, written = versions[0].function.ir.params, _written(versions)
    names = [param.name for param in params]
    _check_outputs(description, names)
    inputs = [param for param in params if param.name not in outputs]
    changed = [index for index, param in enumerate(inputs) if param.name in written]
    if backward and changed:
        raise ArgumentError(
            f"{name} writes '{inputs[changed[0]].name}', but a kernel with a backward function may "
            "write only its outputs"
        )

    def results(arguments: dict[str, Any]) -> Any:
        made = tuple(arguments[name] for name in outputs)
        return made[0] if len(made) == 1 else made or None

    def compute(*args: Any) -> Any:
        with torch.no_grad():
            arguments = _with_outputs(description, names, args, constants)
            launch(*(arguments[name] for name in names))
        return results(arguments)

    # A schema cannot hold every Python name, so the arguments are numbered.
    types = [
        f"{_schema_type(x, index, index in changed)} arg{index}" for index, x in enumerate(inputs)
    ]
    operator = torch.library.custom_op(
        name,
        compute,
        mutates_args=[f"arg{index}" for index in changed],
        device_types=("cuda", "cpu"),
        schema=f"({', '.join(types)}) -> ({', '.join(['Tensor'] * len(outputs))})",
    )
    operator.register_fake(
        lambda *args: results(_with_outputs(description, names, args, constants))
    )
    operator.__class__ = _Checked
    vars(operator).update(
        title=name,
        names=[param.name for param in inputs],
        scalars=[index for index, x in enumerate(inputs) if x.var.type.dtype != "handle"],
    )
    _register_gradient(description, [param.name for param in inputs], constants)
    return operator  # type: ignore[no-any-return, unused-ignore]


def _register_gradient(
    description: _Description, names: list[str], constants: dict[str, Any]
) -> None:
    """By default, autograd would take what the operator writes for a constant, and say nothing."""
    name, outputs, backward = description
    namespace, _, short_name = name.partition("::")
    operator = getattr(getattr(torch.ops, namespace), short_name).default

    def record(keys: Any, *args: Any) -> Any:
        compute = functools.partial(gradients.below_autograd, operator, keys, args)
        if not (tracked := gradients.tracked(name, names, args)):
            return compute()
        if backward is None:
            raise gradients.missing(name, tracked[0])

        def differentiate(grads: Any, made: Any, inputs: Any, needed: Any) -> Any:
            pairs = zip(grads, made, strict=True)
            grads = tuple(torch.zeros_like(x) if grad is None else grad for grad, x in pairs)
            return backward(grads, tuple(made), *inputs, **constants)

        made = gradients.Recorded.apply(gradients.Rule(name, names, differentiate), compute, *args)
        return made[0] if len(outputs) == 1 else made

    # An operator that is defined again replaces the old one.
    if old := _autograd_libraries.pop(name, None):
        old._destroy()
    library = _autograd_libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in "AutogradCUDA", "AutogradCPU":
        library.impl(short_name, record, key, with_keyset=True)


def _schema_type(param: Param, index: int, written: bool) -> str:
    kind = param.var.type
    if kind.dtype == "tensormap":
        raise ArgumentError(
            f"an operator cannot take the tensor map {param.name}: encode it in the host section"
        )
    if kind.dtype == "handle":
        return f"Tensor(a{index}!)" if written else "Tensor"
    return "float" if kind.is_float else "bool" if kind.dtype == "bool" else "SymInt"
