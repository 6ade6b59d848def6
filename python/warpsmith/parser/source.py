"""Finds a function's syntax tree, and the names that its body can see."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import linecache
import sys
import types
from collections.abc import Callable, Container
from typing import Any

from warpsmith._core.support import Span
from warpsmith.builder.builder import running
from warpsmith.errors import CompileError
from warpsmith.parser.scope import Scope


@functools.lru_cache(maxsize=4096)
def span_of(file: str, node: ast.stmt | ast.expr | ast.arg) -> Span:
    """Where `node` is. One that runs over several lines is marked to the end of its first."""
    end = node.end_col_offset if node.end_lineno == node.lineno else 10_000
    return Span(file, node.lineno, node.col_offset, end or 0)


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Each function of a file, under its name and the line where its code object begins."""
    found = {}
    statements: list[Any] = [ast.parse(text)]
    for node in statements:
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(node, field, ())
        if isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])] = (
                node
            )
    return found


class Definition:
    """A Python function, to be read as the kernel language."""

    def __init__(self, function: types.FunctionType) -> None:
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        self._enclosing_locals: dict[str, Any] = {}
        self._class_locals: dict[str, Any] = {}
        if not isinstance(function.__globals__, Scope):
            linecache.checkcache(self.file)
            self._capture_enclosing_names()
        # The text is read now, since the file may have been edited by the time it is parsed.
        self._lines = linecache.getlines(self.file, function.__globals__ or None)

    @staticmethod
    def of(function: Callable[..., Any]) -> Definition:
        function = inspect.unwrap(function)
        if not isinstance(function, types.FunctionType):
            raise CompileError(f"a kernel is made from a Python function, not {function!r}")
        return Definition(function)

    @functools.cached_property
    def node(self) -> ast.FunctionDef:
        code = self.function.__code__
        try:
            return _functions_in("".join(self._lines))[code.co_name, code.co_firstlineno]
        except (KeyError, SyntaxError):
            raise CompileError(
                f"cannot read the source of {self.name}, which is not a `def` in {self.file}",
                help="define it in a file or a notebook cell, or pass its text to ws.from_source",
            ) from None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def local_names(self) -> set[str]:
        """The names that the body assigns to, and that Python makes local for that."""
        names, shared = set(), set()
        nodes: list[ast.AST] = list(self.node.body)
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Nonlocal):
                shared.update(node.names)
            elif not isinstance(node, ast.FunctionDef | ast.comprehension):
                nodes += ast.iter_child_nodes(node)
        return names - shared

    @functools.cached_property
    def assigned_names(self) -> set[str]:
        """Those, and the names that its nested functions may assign to."""
        nodes = [each for each in ast.walk(self.node) if isinstance(each, ast.Nonlocal)]
        return self.local_names.union(*(each.names for each in nodes))

    @functools.cached_property
    def changing_names(self) -> set[str]:
        """Those that more than one block assigns to. The parameters count as the body's."""
        blocks = {name: {id(self.node.body)} for name in self.signature.parameters}
        nodes: list[tuple[ast.AST, int]] = [(self.node, 0)]
        for node, block in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                blocks.setdefault(node.id, set()).add(block)
            for _, field in ast.iter_fields(node):
                for child in field if isinstance(field, list) else [field]:
                    if isinstance(child, ast.AST) and not isinstance(child, ast.comprehension):
                        nodes.append((child, id(field) if isinstance(child, ast.stmt) else block))
        return {name for name, places in blocks.items() if len(places) > 1}

    def _capture_enclosing_names(self) -> None:
        """Under `from __future__ import annotations`, no closure holds an annotation's names."""
        code = self.function.__code__
        if not code.co_flags & annotations.compiler_flag or "." not in self.function.__qualname__:
            return
        frame: types.FrameType | None = sys._getframe(1)
        while frame:
            if any(constant is code for constant in frame.f_code.co_consts):
                if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                    self._enclosing_locals = {**frame.f_locals, **self._enclosing_locals}
                elif frame.f_locals is not frame.f_globals:
                    self._class_locals = dict(frame.f_locals)
                code = frame.f_code
            frame = frame.f_back

    def scope(self, for_signature: bool = False, hidden: Container[str] = ()) -> Scope:
        """A new frame, whose names, but for `hidden`, resolve as Python would resolve them now."""
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        tables = [self._enclosing_locals, function.__globals__, vars(builtins)]
        if for_signature:
            tables.insert(0, self._class_locals)

        def find(name: str, is_read: bool = False) -> Any:
            if name in cells:
                return cells[name].cell_contents
            for table in tables:
                if name in table:
                    return table[name]
                if type(table) is Scope:
                    return table[name] if is_read else table.look_up(name)
            raise KeyError(name)

        def peek(name: str) -> list[Any]:
            try:
                return [find(name)]
            except (KeyError, ValueError):
                return []

        is_nested = isinstance(function.__globals__, Scope)  # Its kernel watches those names.
        is_ours = (function.__module__ or "").startswith("warpsmith.")
        builder = running()

        def look_outside(name: str, is_read: bool) -> Any:
            if name in hidden:
                raise KeyError(name)
            value = find(name, is_read)
            if not builder or (is_nested and name not in cells):
                return value
            table = function.__globals__
            if is_ours and name not in cells and (callable(value) or inspect.ismodule(value)):
                return value  # Nothing rebinds the package's own functions, classes and imports.
            if name in table and not (name in cells or self._enclosing_locals or for_signature):
                # The functions of a module share these, and each block looks at them all.
                builder.watch.add_lookup(id(table), name, functools.partial(map, table.get, [name]))
            else:
                builder.watch.add_lookup(self, name, functools.partial(peek, name))
            return value

        return Scope(outside=look_outside, may_change=lambda name: name in self.changing_names)
