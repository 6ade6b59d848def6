"""The statements of a kernel."""

from __future__ import annotations

import ast
import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any

from warpsmith._core import expr
from warpsmith._core.expr import Expr
from warpsmith._core.support import Span
from warpsmith.builder import cuda, loops
from warpsmith.builder.builder import Builder, as_condition, is_library
from warpsmith.builder.deferred import defer
from warpsmith.builder.intrinsics import static_assert
from warpsmith.builder.scalars import as_value
from warpsmith.builder.static import Static
from warpsmith.builder.tile_values import TileVariable
from warpsmith.errors import CompileError
from warpsmith.parser.assignment import Assignment, storage
from warpsmith.parser.diagnostics import located
from warpsmith.parser.expressions import Evaluator
from warpsmith.parser.returns import Returned, Returns, can_return, statements_in
from warpsmith.parser.scope import Scope
from warpsmith.parser.source import span_of
from warpsmith.parser.targets import give_name, named_parts

_INSTEAD = {
    "match": "use `if` and `elif`",
    "raise": "use `assert`, which traps if its condition is a run-time value",
    "del": "leave it out: a name ends with its block",
    "global": "keep the value in a scalar or a buffer",
}


class _StaticJump(BaseException):
    """`break` or `continue`, in a T.static loop."""

    def __init__(self, breaks: bool) -> None:
        self.breaks = breaks


class Walker:
    """Emits the body of one function. It has `returns` if it is a @T.func."""

    def __init__(
        self,
        builder: Builder,
        file: str,
        scope: Scope,
        is_inline: bool = False,
        returns: Returns | None = None,
    ) -> None:
        self._builder = builder
        self._file = file
        self._scope = scope
        self._is_inline = is_inline
        self._returns = returns
        self._depth = 0
        self._began_in_launch = builder.in_launch
        # If the innermost loop is a T.static one, the builder's depth there.
        self._static_depth: int | None = None
        # The conditions that the rest of the block runs under, because some threads have returned.
        self._guards = contextlib.ExitStack()
        # The library's statements take the line of the user's call.
        self._call = builder.core.span if is_library(file) else None

    def walk_function(self, body: list[ast.stmt]) -> None:
        with self._guards, contextlib.suppress(Returned):
            self._walk(body)
            if self._returns is not None:
                self._returns.add(None)

    def _walk_block(self, body: list[ast.stmt], guard: Expr | None = None) -> bool:
        """Says whether every thread that enters `body` returns in it."""
        outer, self._guards = self._guards, contextlib.ExitStack()
        returned = True
        with self._guards, contextlib.suppress(Returned):
            self._continue_if(guard)
            self._walk(body)
            returned = False
        self._guards = outer
        return returned

    def _continue_if(self, condition: Expr | None) -> None:
        if condition is not None:
            self._guards.enter_context(self._builder.if_(condition))

    def _return_count(self) -> int:
        return 0 if self._returns is None else len(self._returns)

    def _not_returned_since(self, count: int) -> Expr | None:
        """None if no `return` has been met since there were `count`."""
        returns = self._returns
        return returns.not_yet() if returns is not None and len(returns) > count else None

    def _walk(self, body: list[ast.stmt]) -> None:
        builder = self._builder
        for node in body:
            builder.core.span = span = self._span(node)
            builder.statement_began = expr.next_serial()
            try:
                getattr(self, f"_{type(node).__name__.lower()}", self._refuse)(node)
                if builder.refusals:
                    builder.check_refusals()
                if builder.ran_python and builder.depth:
                    builder.check_state()
            except Exception as error:
                raise located(error, span) from None

    def _span(self, node: ast.stmt) -> Span:
        return self._call or span_of(self._file, node)

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._file, self._scope)

    @contextlib.contextmanager
    def _inner_scope(self, guard: Expr | None = None, is_loop: bool = False) -> Iterator[Scope]:
        outer = self._scope
        self._scope = Scope(outer, guard=guard, is_loop=is_loop)
        self._depth += 1
        yield self._scope
        self._depth -= 1
        self._scope.close()
        self._scope = outer

    def _bind(self, target: ast.expr, value: Any, is_index: bool = False) -> None:
        for name, item in named_parts(target, value):
            give_name(item, name)
            self._scope.declare(name, item, self._builder.core.span, is_index)

    def _refuse(self, node: ast.stmt) -> None:
        keyword = ast.unparse(node).split()[0].rstrip(":")
        help = _INSTEAD.get(
            keyword, "move it to a plain Python function, which runs while the kernel is parsed"
        )
        raise CompileError(f"a kernel cannot use `{keyword}`", help=help)

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _assignment(self) -> Assignment:
        return Assignment(self._builder, self._file, self._scope, self._builder.core.span)

    def _assign(self, node: ast.Assign) -> None:
        self._assignment().assign(node)

    def _augassign(self, node: ast.AugAssign) -> None:
        self._assignment().augment(node)

    def _annassign(self, node: ast.AnnAssign) -> None:
        self._assignment().annotate(node)

    def _expr(self, node: ast.Expr) -> None:
        value = self._evaluator.value(node.value)
        if callable(value) and not isinstance(node.value, ast.Call):
            raise CompileError(f"{ast.unparse(node)} is not called", help="add the parentheses")
        if isinstance(node.value, ast.GeneratorExp):
            raise CompileError("this generator never runs", help="use a list comprehension")
        self._builder.evaluate(value)

    def _condition(self, node: ast.expr) -> Expr | bool:
        value = self._evaluator.test(node)
        if isinstance(value, Expr):
            return value
        if expr.is_literal(value) and expr.convert(value).dtype == "bool":
            return bool(value)
        raise CompileError(
            f"a static condition is True or False, not {value!r}",
            help="compare it with something, or wrap it in bool()",
        )

    def _if(self, node: ast.If) -> None:
        condition = self._condition(node.test)
        if isinstance(condition, bool):
            return self._walk(node.body if condition else node.orelse)
        condition = as_condition(condition)
        negation = expr.Not(condition)
        before = self._return_count()
        with self._builder.if_(condition), self._inner_scope(condition) as first:
            first_returns = self._walk_block(node.body)
        between = self._return_count()
        scopes, second_returns = [first], False
        if node.orelse:
            with self._builder.else_(), self._inner_scope(negation) as second:
                second_returns = self._walk_block(node.orelse)
            scopes.append(second)
        self._scope.end(*scopes)
        if first_returns and second_returns:
            raise Returned
        # Where it can, this names the condition, from which analyses learn who is still there.
        if first_returns and self._return_count() == between:
            self._continue_if(negation)
        elif second_returns and between == before:
            self._continue_if(condition)
        else:
            self._continue_if(self._not_returned_since(before))

    def _loop_body(self, node: ast.For | ast.While, can_break: bool) -> None:
        """A thread that returns leaves the loop or, if it cannot, skips the other trips."""
        before = self._return_count()
        outer, self._static_depth = self._static_depth, None
        returns = self._returns
        skips = returns is not None and not can_break and can_return(node)
        self._walk_block(node.body, returns.not_yet() if returns is not None and skips else None)
        self._static_depth = outer
        if can_break and (stays := self._not_returned_since(before)) is not None:
            self._break_unless(stays)

    def _break_unless(self, condition: Expr) -> None:
        with self._builder.if_(expr.Not(condition)):
            self._builder.break_()

    def _while(self, node: ast.While) -> None:
        _refuse_else(node)
        builder, before = self._builder, self._return_count()
        with (
            self._inner_scope(is_loop=True) as scope,
            builder.block(lambda body: builder.core.emit_while(header, body), repeats=True),
        ):
            header, is_tree = defer(builder, lambda: as_condition(self._evaluator.test(node.test)))
            is_endless = header.is_constant and bool(header)
            if not is_tree:
                self._break_unless(header)
                header = as_condition(True)
            self._loop_body(node, can_break=True)
        self._scope.end(scope)
        stays = self._not_returned_since(before)
        breaks = any(isinstance(each, ast.Break) for each in statements_in(node))
        if stays is not None and is_endless and not breaks:
            raise Returned
        self._continue_if(stays)

    def _for(self, node: ast.For) -> None:
        _refuse_else(node)
        iteration = self._iteration(node.iter)
        if isinstance(iteration, Static):
            return self._static_for(node, iteration)
        before = self._return_count()
        with self._inner_scope(is_loop=True) as scope, self._builder.for_(iteration) as indices:
            self._bind(node.target, indices, is_index=True)
            self._loop_body(node, loops.Iteration.of(iteration).can_break)
        self._scope.end(scope)
        self._continue_if(self._not_returned_since(before))

    def _static_for(self, node: ast.For, items: Static) -> None:
        span, outer = self._builder.core.span, self._static_depth
        with self._scope.static_loop():
            for item in items:
                self._builder.core.span = span
                self._builder.ran_python = True  # An iterator has moved on.
                self._static_depth = self._builder.depth
                for name, part in named_parts(node.target, item):
                    self._bind(ast.Name(name), as_value(part))
                try:
                    self._walk(node.body)
                except _StaticJump as jump:
                    if jump.breaks:
                        break
        self._static_depth = outer

    def _iteration(self, node: ast.expr) -> Any:
        """Here `range` means T.serial: it takes run-time bounds, and keywords."""
        evaluator = self._evaluator
        if not isinstance(node, ast.Call):
            return evaluator.value(node)
        function = evaluator.value(node.func)
        return evaluator.call(loops.serial if function is range else function, node)

    def _with(self, node: ast.With) -> None:
        depth, before = self._builder.depth, self._return_count()
        was_in_launch = self._builder.in_launch
        with contextlib.ExitStack() as stack, self._inner_scope() as scope:
            for item in node.items:
                entered = stack.enter_context(self._evaluator.value(item.context_expr))
                if item.optional_vars:
                    self._bind(item.optional_vars, entered)
            scope.is_launch = self._builder.in_launch and not was_in_launch
            outer, self._static_depth = (
                self._static_depth,
                None if self._static_depth is None else -1,
            )
            returns = self._walk_block(node.body) and self._builder.depth == depth
            self._static_depth = outer
        self._scope.end(scope)
        if returns:
            raise Returned
        self._continue_if(self._not_returned_since(before))

    def _break(self, node: ast.Break) -> None:
        self._leave_static_loop(breaks=True)
        self._builder.break_()

    def _continue(self, node: ast.Continue) -> None:
        self._leave_static_loop(breaks=False)
        self._builder.continue_()

    def _leave_static_loop(self, breaks: bool) -> None:
        if self._static_depth == self._builder.depth:
            raise _StaticJump(breaks)
        if self._static_depth is not None:
            raise CompileError(
                "a T.static loop runs while parsing, so a run-time block cannot leave it",
                help="put the rest of its body under an `if`, or use range",
            )

    def _return(self, node: ast.Return) -> None:
        value = None if node.value is None else self._evaluator.value(node.value)
        if self._builder.in_launch and not self._began_in_launch:
            if value is not None and not (type(value) is int and value == 0):
                raise CompileError(
                    "a launch cannot return a value", help="store it to a tensor or a T.workspace"
                )
            return self._builder.return_()
        if self._returns is not None:
            self._returns.add(value)
            raise Returned
        if (type(value) is int and value == 0) or (value is None and not self._is_inline):
            return self._builder.return_()
        if not self._is_inline:
            raise CompileError("a kernel cannot return a value", help="store it to a tensor")
        if value is None and self._depth == 0:
            raise Returned
        raise CompileError(
            "an inline function cannot return a value, or return from inside a block",
            help="make it a @T.func; here, `return 0` ends the thread",
        )

    def _assert(self, node: ast.Assert) -> None:
        condition = self._evaluator.test(node.test)
        if isinstance(condition, Expr):
            # Only the host can say why.
            says_why = self._builder.kernel_depth is None and isinstance(
                node.msg, ast.Constant | ast.JoinedStr
            )
            why = [str(self._evaluator.value(node.msg))] if node.msg and says_why else []
            self._builder.evaluate(cuda.trap_when_assert_failed(condition, *why))
        elif not condition:
            static_assert(
                False, str(self._evaluator.value(node.msg)) if node.msg else ast.unparse(node.test)
            )

    def _nonlocal(self, node: ast.Nonlocal) -> None:
        for name in node.names:
            held = self._scope.peek(name)
            if storage(held) is None and not isinstance(held, TileVariable):
                raise CompileError(f"{name} is not a mutable scalar, so it cannot be nonlocal")

    def _functiondef(self, node: ast.FunctionDef) -> None:
        """Python defines the function, with this scope as its globals."""
        rebinds = any(isinstance(each, ast.Nonlocal | ast.Global) for each in statements_in(node))
        has_nonlocal = any(isinstance(each, ast.Nonlocal) for each in ast.walk(node))
        bare = _WithoutNonlocal().visit(copy.deepcopy(node)) if has_nonlocal else node
        exec(compile(ast.Module([bare], []), self._file, "exec", dont_inherit=True), self._scope)
        function = self._scope.pop(node.name)
        if rebinds and inspect.isfunction(function):
            raise CompileError(
                f"{node.name} is plain Python, so it cannot assign to the kernel's names",
                help="make it a @T.func, or use T.store",
            )
        self._scope.declare(node.name, function, self._builder.core.span)


class _WithoutNonlocal(ast.NodeTransformer):
    """Compiled on its own, a nested function has no enclosing one for `nonlocal` to refer to."""

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.Pass:
        return ast.copy_location(ast.Pass(), node)


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise CompileError(
            "a kernel's loop cannot have an `else`",
            help="set a scalar before the `break`, and test it after the loop",
        )
