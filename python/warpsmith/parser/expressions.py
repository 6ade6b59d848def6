"""Evaluates an expression of a kernel as Python would.

Run-time values overload the operators, but Python lets nothing overload `and`, `or`, `not`,
`in`, `a if c else b` or a chained comparison. So the syntax tree is walked here. Most expressions
run once, and for those a walk is also several times quicker than compiling them.
"""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from warpsmith._core import expr
from warpsmith._core.expr import Expr
from warpsmith.builder import intrinsics
from warpsmith.builder.builder import current, is_library, running
from warpsmith.builder.deferred import defer, only_if, only_if_chosen
from warpsmith.builder.function import PrimFunc
from warpsmith.builder.lifting import Elementwise
from warpsmith.builder.scalars import current_value
from warpsmith.errors import CompileError
from warpsmith.parser.builtin_calls import BUILTIN_CALLS
from warpsmith.parser.diagnostics import located
from warpsmith.parser.source import span_of
from warpsmith.parser.targets import MetaVar, named_parts

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: _is_among(item, items),
    ast.NotIn: lambda item, items: _negation(_is_among(item, items)),
}
_RELATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: Expr.__eq__,
    ast.NotEq: Expr.__ne__,
    ast.Lt: Expr.__lt__,
    ast.LtE: Expr.__le__,
    ast.Gt: Expr.__gt__,
    ast.GtE: Expr.__ge__,
}
# Written out in a kernel, all but the first argument of these are computed only if they decide.
_SKIPPING: dict[int, Callable[..., Expr]] = {
    id(intrinsics.if_then_else): expr.if_then_else,
    id(intrinsics.And): expr.And,
    id(intrinsics.Or): expr.Or,
}
_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.NamedExpr: (":=", "assign on a line of its own; for a loop, use `while True` and `break`"),
    ast.Await: ("await", "move it out of the kernel"),
    ast.Starred: ("*", "put it in a tuple, a list or a call"),
}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class _Locals(dict[str, Any]):
    """The names of a lambda or a comprehension."""

    def __init__(self, outer: dict[str, Any]) -> None:
        self._outer = outer

    def __missing__(self, name: str) -> Any:
        return self._outer[name]


class Evaluator:
    """Evaluates the expressions of `file` over one set of names."""

    def __init__(self, file: str, names: dict[str, Any]) -> None:
        self._file = file
        self._names = names

    def value(self, node: ast.expr) -> Any:
        """The static or run-time value of `node`."""
        try:
            return _KINDS.get(type(node), Evaluator._refuse)(self, node)
        except Exception as error:
            if is_library(self._file):
                raise
            raise located(error, span_of(self._file, node)) from None

    def test(self, node: ast.expr) -> Any:
        """As `value`, where only the truth matters, so that `and` and `or` may join integers."""
        return self._boolean(node, True) if isinstance(node, ast.BoolOp) else self.value(node)

    def call(self, function: Callable[..., Any], node: ast.Call) -> Any:
        """`function` of the arguments of `node`."""
        if id(function) in _SKIPPING and (operands := _operands(function, node)):
            return self._skipping(function, operands)
        began = expr.next_serial()
        args = self._items(node.args)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named = dict(**named, **({keyword.arg: value} if keyword.arg else value))
        if id(function) in BUILTIN_CALLS and (
            function is min or function is max or not is_library(self._file)
        ):
            return BUILTIN_CALLS[id(function)](function, *args, **named)
        if isinstance(function, PrimFunc):
            raise CompileError(
                f"{function.name} is a whole function, which only Python can launch",
                help="make it a @T.inline function, with its kernel in `with T.launch():`",
            )
        result = function(*args, **named)
        if type(result) is MetaVar:
            current().core.recompute_since(began)
        elif not (getattr(function, "__module__", None) or "").startswith("warpsmith."):
            _ran_python(function, args)
        return result

    def _skipping(self, function: Callable[..., Any], operands: list[ast.expr]) -> Expr:
        first = self.value(operands[0])
        others = [functools.partial(self.value, each) for each in operands[1:]]
        builder = current()
        if not builder.follows_python:
            return _SKIPPING[id(function)](first, *(defer(builder, x, True)[0] for x in others))
        holds = expr.as_condition(bool(first) if isinstance(first, Elementwise) else first)
        conditions = [expr.Not(holds)] if function is intrinsics.Or else [holds, expr.Not(holds)]
        values = [
            only_if_chosen(builder, condition, evaluate, function.__name__)
            for condition, evaluate in zip(conditions, others, strict=False)
        ]
        return _SKIPPING[id(function)](first, *values)

    def _refuse(self, node: ast.expr) -> None:
        word, help = _UNSUPPORTED.get(type(node), ("yield", "move it to a plain Python function"))
        raise CompileError(f"a kernel cannot use `{word}`", help=help)

    def _attribute(self, node: ast.Attribute) -> Any:
        holder = self.value(node.value)
        value = getattr(holder, node.attr)
        if type(holder) is types.ModuleType and (builder := running()):
            builder.watch.add_member(holder, node.attr)
        return current_value(value)

    def _name(self, node: ast.Name) -> Any:
        try:
            return self._names[node.id]
        except KeyError:
            raise NameError(f"name {node.id!r} is not defined") from None

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.value(node.value)
            else:
                items.append(self.value(node))
        return items

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= {self.value(key): self.value(value)} if key else {**self.value(value)}
        return result

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.value(part) for part in (node.lower, node.upper, node.step)])

    def _formatted(self, node: ast.FormattedValue) -> str:
        value = self.value(node.value)
        if node.conversion in _CONVERSIONS:
            value = _CONVERSIONS[node.conversion](value)
        return format(value, self.value(node.format_spec) if node.format_spec else "")

    def _binary(self, node: ast.BinOp) -> Any:
        # A sum of a thousand terms is a tree a thousand deep on its left.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.value(chain[-1].left)
        for link in reversed(chain):
            result = OPERATORS[type(link.op)](result, self.value(link.right))
        return result

    def _unary(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _negation(self.test(node.operand))
        return OPERATORS[type(node.op)](self.value(node.operand))

    def _boolean(self, node: ast.BoolOp, is_test: bool = False) -> Any:
        operand = self.test if is_test else self.value
        is_and = isinstance(node.op, ast.And)
        result = operand(node.values[0])
        for right in node.values[1:]:
            if isinstance(result, Expr):
                decides = expr.as_condition(result) if is_and else _negation(result)
                pair = result, _skippable(decides, operand, right)
                combine = expr.And if is_and else expr.Or
                result = combine(*map(expr.as_condition, pair) if is_test else pair)
            elif bool(result) == is_and:
                result = operand(right)
        return result

    def _choice(self, node: ast.IfExp) -> Any:
        condition = self.test(node.test)
        if not isinstance(condition, Expr):
            return self.value(node.body if condition else node.orelse)
        sides = (
            _skippable(condition, self.value, node.body),
            _skippable(_negation(condition), self.value, node.orelse),
        )
        return expr.if_then_else(condition, *sides)

    def _comparison(self, node: ast.Compare) -> Any:
        def links_from(index: int, left: Any) -> Any:
            right = self.value(node.comparators[index])
            result = _compare(left, type(node.ops[index]), right)
            if index + 1 == len(node.ops):
                return result
            if isinstance(result, Expr):
                return expr.And(result, _skippable(result, links_from, index + 1, right))
            return result and links_from(index + 1, right)

        return links_from(0, self.value(node.left))

    def _lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        """Python binds the arguments, through a lambda with the same parameters."""
        args = node.args
        params = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
        names = [param.arg for param in params if param]
        body = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
        binder = ast.Expression(ast.copy_location(ast.Lambda(args, body), node))
        bind = eval(compile(ast.fix_missing_locations(binder), self._file, "eval"), self._names)

        @functools.wraps(bind)
        def function(*args: Any, **named: Any) -> Any:
            inner = Evaluator(self._file, _Locals(self._names))
            inner._names.update(zip(names, bind(*args, **named), strict=True))
            return inner.value(node.body)

        return function

    def _each(self, clauses: list[ast.comprehension]) -> Iterator[Evaluator]:
        """For each element of a comprehension, an evaluator that sees its variables."""
        inner = Evaluator(self._file, _Locals(self._names))
        clause, *rest = clauses

        def each(items: Iterator[Any]) -> Iterator[Evaluator]:
            for item in items:
                inner._names.update(named_parts(clause.target, item))
                if not clause.ifs or all(map(inner.test, clause.ifs)):
                    yield from inner._each(rest) if rest else (inner,)

        return each(iter(self.value(clause.iter)))  # As in Python, the first iterable is made now.

    def _elements(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp) -> Iterator[Any]:
        return (inner.value(node.elt) for inner in self._each(node.generators))

    def _entries(self, node: ast.DictComp) -> dict[Any, Any]:
        return {
            each.value(node.key): each.value(node.value) for each in self._each(node.generators)
        }


_KINDS: dict[type, Callable[[Evaluator, Any], Any]] = {
    ast.Constant: lambda self, node: node.value,
    ast.Name: Evaluator._name,
    ast.Attribute: Evaluator._attribute,
    ast.Subscript: lambda self, node: current_value(self.value(node.value)[self.value(node.slice)]),
    ast.Slice: Evaluator._slice,
    ast.Call: lambda self, node: self.call(self.value(node.func), node),
    ast.BinOp: Evaluator._binary,
    ast.UnaryOp: Evaluator._unary,
    ast.BoolOp: Evaluator._boolean,
    ast.IfExp: Evaluator._choice,
    ast.Compare: Evaluator._comparison,
    ast.Lambda: Evaluator._lambda,
    ast.Tuple: lambda self, node: tuple(self._items(node.elts)),
    ast.List: lambda self, node: self._items(node.elts),
    ast.Set: lambda self, node: set(self._items(node.elts)),
    ast.Dict: Evaluator._dict,
    ast.GeneratorExp: Evaluator._elements,
    ast.ListComp: lambda self, node: list(self._elements(node)),
    ast.SetComp: lambda self, node: set(self._elements(node)),
    ast.DictComp: Evaluator._entries,
    ast.JoinedStr: lambda self, node: "".join(self._items(node.values)),
    ast.FormattedValue: Evaluator._formatted,
}


def _compare(left: Any, comparison: type, right: Any) -> Any:
    # Python would sometimes swap the operands, and a printed kernel must read back as it was.
    if comparison in _RELATIONS and (isinstance(left, Expr) or isinstance(right, Expr)):
        result = _RELATIONS[comparison](left, right)
        if result is not NotImplemented:
            return result
    return OPERATORS[comparison](left, right)


def _negation(value: Any) -> Any:
    return expr.Not(expr.as_condition(value)) if isinstance(value, Expr) else not value


def _is_among(item: Any, items: Any) -> Any:
    if not isinstance(item, Expr):
        return item in items
    return functools.reduce(expr.Or, [item == each for each in items], expr.convert(False))


def _skippable(condition: Expr, evaluate: Callable[..., Any], *args: Any) -> Any:
    """The value of an operand that runs only where `condition` holds."""
    return only_if(current(), condition, functools.partial(evaluate, *args))


def _operands(function: Callable[..., Any], call: ast.Call) -> list[ast.expr]:
    """The arguments in the order of the parameters; none if the call unpacks any."""
    named = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if len(named) < len(call.keywords) or any(isinstance(x, ast.Starred) for x in call.args):
        return []
    if not named and len(call.args) == function.__code__.co_argcount:
        return call.args
    return list(inspect.signature(function).bind(*call.args, **named).args)


def _ran_python(function: Callable[..., Any], args: list[Any]) -> None:
    if builder := running():
        builder.ran_python = True
        if type(getattr(function, "__self__", None)) is list:  # as in `values.append(x)`
            builder.hold(list(args))
