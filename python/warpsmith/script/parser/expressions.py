"""Evaluates an expression of a kernel as Python.

Run-time values overload the operators. Python does not let them overload `and`, `or`, `not`,
`a if c else b` or chained comparisons, so those are first rewritten into calls.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

from warpsmith._core import expr
from warpsmith._core.expr import Expr
from warpsmith.errors import CompileError
from warpsmith.script.builder import current
from warpsmith.script.parser.scope import Scope
from warpsmith.script.parser.source import span_of

_Thunk = Callable[[], Any]
_HELPERS = "__warpsmith__"
_SPECIAL = (
    ast.Compare,
    ast.BoolOp,
    ast.Not,
    ast.IfExp,
    ast.NamedExpr,
    ast.Yield,
    ast.YieldFrom,
    ast.Await,
)
_RELATIONS = {
    "Eq": "__eq__",
    "NotEq": "__ne__",
    "Lt": "__lt__",
    "LtE": "__le__",
    "Gt": "__gt__",
    "GtE": "__ge__",
}
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
}


def _compare(left: Any, comparison: str, right: Any) -> Any:
    if comparison in _TESTS:
        return _TESTS[comparison](left, right)
    method = _RELATIONS[comparison]
    # Python would sometimes swap the operands, and a printed kernel must read back as it was.
    if isinstance(left, Expr) or isinstance(right, Expr):
        result = getattr(Expr, method)(left, right)
        if result is not NotImplemented:
            return result
    return getattr(operator, method)(left, right)


def _conditional(thunk: _Thunk) -> Any:
    """The value of an operand that runs only under a run-time condition."""
    core = current().core
    before = core.statements
    value = thunk()
    if core.statements != before:
        raise CompileError(
            "this operand emits statements, which cannot be skipped at run time",
            help="use an if statement",
        )
    return value


class _Helpers:
    @staticmethod
    def boolean(is_and: bool, is_test: bool, left: Any, right: _Thunk) -> Any:
        if not isinstance(left, Expr):
            return right() if bool(left) == is_and else left
        operands = left, _conditional(right)
        combine = expr.And if is_and else expr.Or
        return combine(*map(expr.as_condition, operands)) if is_test else combine(*operands)

    @staticmethod
    def negate(value: Any) -> Any:
        return expr.Not(expr.as_condition(value)) if isinstance(value, Expr) else not value

    @staticmethod
    def choose(condition: Any, first: _Thunk, second: _Thunk) -> Any:
        if not isinstance(condition, Expr):
            return first() if condition else second()
        return expr.if_then_else(condition, _conditional(first), _conditional(second))

    @staticmethod
    def chain(left: Any, comparison: str, operand: _Thunk, *rest: Any) -> Any:
        right = operand()
        result = _compare(left, comparison, right)
        return (
            _Helpers.boolean(True, True, result, lambda: _Helpers.chain(right, *rest))
            if rest
            else result
        )


def _call(helper: str, *args: ast.expr | bool | str) -> ast.Call:
    function = ast.Attribute(ast.Name(_HELPERS, ast.Load()), helper, ast.Load())
    return ast.Call(
        function, [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args], []
    )


def _thunk(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def test(self, node: ast.expr) -> Any:
        """Rewrites an expression of which only the truth matters, so integers may be joined."""
        return (
            ast.copy_location(self.visit_BoolOp(node, True), node)
            if isinstance(node, ast.BoolOp)
            else self.visit(node)
        )

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await):
            word = {ast.NamedExpr: ":=", ast.Await: "await"}.get(type(node), "yield")
            raise CompileError(f"a kernel cannot use `{word}`", span_of(self._file, node))
        return ast.copy_location(super().visit(node), node)

    def visit_BoolOp(self, node: ast.BoolOp, is_test: bool = False) -> Any:
        result, *rest = map(self.test if is_test else self.visit, node.values)
        for value in rest:
            result = _call("boolean", isinstance(node.op, ast.And), is_test, result, _thunk(value))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return (
            _call("negate", self.test(node.operand))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return _call(
            "choose",
            self.test(node.test),
            _thunk(self.visit(node.body)),
            _thunk(self.visit(node.orelse)),
        )

    def visit_Compare(self, node: ast.Compare) -> Any:
        links: list[ast.expr | str] = []
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            links += [type(comparison).__name__, _thunk(self.visit(operand))]
        return _call("chain", self.visit(node.left), *links)


def _copy(node: Any) -> Any:
    """As copy.deepcopy, which takes several times as long."""
    if isinstance(node, list):
        return [_copy(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _copy(value) for name, value in ast.iter_fields(node)}
    return ast.copy_location(type(node)(**fields), node)


def _compile(node: ast.expr, file: str, is_test: bool) -> CodeType:
    if not any(isinstance(part, _SPECIAL) for part in ast.walk(node)):
        return compile(ast.Expression(node), file, "eval", dont_inherit=True)
    rewriter = _Rewriter(file)
    node = (rewriter.test if is_test else rewriter.visit)(_copy(node))
    return compile(ast.fix_missing_locations(ast.Expression(node)), file, "eval", dont_inherit=True)


def evaluate(node: ast.expr, file: str, scope: Scope, is_test: bool = False) -> Any:
    """The static or run-time value of `node`. Its code is kept on the node for the next time."""
    if isinstance(node, ast.Constant):
        return node.value
    code = vars(node).get("code")
    if code is None or code.co_filename != file:
        code = vars(node)["code"] = _compile(node, file, is_test)
    scope[_HELPERS] = _Helpers
    return eval(code, scope)
