"""Loops in graph files, and the indices that they put into names: `A$i`, `A$(i+1)`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hetsim.core.errors import InputError, suggest
from hetsim.formats.document.node import Node

Indices = Mapping[str, int]
Bound = int | float | str
LoopEntry = Bound | dict[str, Bound | list[Bound]]

_LONGEST_EXPRESSION = 200
_INDEX = re.compile(r"[A-Za-z]+")
_PLACEHOLDER = re.compile(r"\$(?:([A-Za-z]+)|\{([^{}]*)\}|\(((?:[^()]|\([^()]*\))*)\))")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@dataclass(frozen=True)
class Loop:
    """One index, from `start` up to but not including `stop`. Both may use outer indices."""

    index: str
    start: str
    stop: str
    node: Node

    @property
    def constant(self) -> bool:
        return not _INDEX.search(self.start + self.stop)

    def values(self, indices: Indices) -> range:
        try:
            return range(evaluate(self.start, indices), evaluate(self.stop, indices))
        except InputError as error:
            raise error.at(self.node.place) from None


def read_loops(node: Node) -> list[Loop]:
    """Reads `1000`, `{i: 8}` or `{i: 8, j: [i + 1, 8]}`, outermost first."""
    if not isinstance(node.value, dict):
        return [] if node.value is None else [Loop("", "0", _count(node), node)]
    loops = []
    for part in node:
        if not _INDEX.fullmatch(str(part.key)):
            raise part.error(
                f"'{part.key}' cannot be an index", "Use letters only, as in i or row."
            )
        if not isinstance(part.value, list):
            loops.append(Loop(str(part.key), "0", _count(part), part))
        elif len(part.value) == 2:
            loops.append(Loop(str(part.key), _bound(part[0]), _bound(part[1]), part))
        else:
            raise part.error(
                f"the range of '{part.key}' has {len(part.value)} values",
                "Give a count, or [start, stop], where the stop is left out.",
            )
    return loops


def _bound(node: Node) -> str:
    whole = isinstance(node.value, float) and node.value.is_integer()
    return str(int(node.value) if whole else node.value).replace("$", "")


def _count(node: Node) -> str:
    if not isinstance(node.value, str) and node.value < 0:
        raise node.error(f"a loop cannot run {node.value} times", "Give a count from 0.")
    return _bound(node)


def iterations(loops: list[Loop], indices: Indices) -> Iterator[Indices]:
    if not loops:
        yield indices
        return
    loop, inner = loops[0], loops[1:]
    for value in loop.values(indices):
        yield from iterations(inner, {**indices, loop.index: value} if loop.index else indices)


def count_iterations(
    loops: list[Loop], indices: Indices, body: int | Callable[[Indices], int], limit: int
) -> int:
    """Sums `body` over the iterations, counting at least 1 each, and stops once past `limit`."""
    if not loops:
        return max(body if isinstance(body, int) else body(indices), 1)
    loop, inner = loops[0], loops[1:]
    values = loop.values(indices)
    if not 0 < len(values) <= limit:
        return max(len(values), 1)
    if isinstance(body, int) and all(other.constant for other in inner):
        return len(values) * count_iterations(inner, indices, body, limit)
    total = 0
    for value in values:
        total += count_iterations(inner, {**indices, loop.index: value}, body, limit)
        if total > limit:
            break
    return total


def substituted(value: Any, indices: Indices) -> Any:
    if isinstance(value, str):
        if "$" not in value:
            return value
        return _PLACEHOLDER.sub(lambda m: str(evaluate(m[m.lastindex or 0], indices)), value)
    if isinstance(value, dict):
        return {substituted(key, indices): substituted(v, indices) for key, v in value.items()}
    if isinstance(value, list):
        return [substituted(part, indices) for part in value]
    return value


def evaluate(expression: str, indices: Indices) -> int:
    try:
        value = _compiled(expression)(indices)
    except KeyError as error:
        fix = suggest(error.args[0], filter(None, indices))
        raise InputError(f"unknown loop index '{error.args[0]}'", fix=fix) from None
    except ZeroDivisionError:
        raise InputError(f"'{expression}' divides by zero") from None
    if abs(value) > 2**60:
        raise InputError(f"'{expression}' is past the limit of 2^60 for a loop's count or index")
    return value


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> Callable[[Indices], int]:
    """Python only parses the expression, so that nothing in a graph file is ever run."""
    try:
        if len(expression) > _LONGEST_EXPRESSION or "#" in expression:
            raise SyntaxError
        return _function(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
        raise InputError(
            f"'{expression:.80}' is not a whole number or an expression of loop indices",
            fix=f"Use whole numbers, indices, brackets and + - * / %, in at most "
            f"{_LONGEST_EXPRESSION} characters.",
        ) from None


def _function(tree: ast.expr) -> Callable[[Indices], int]:
    match tree:
        case ast.Constant(value=int(number)):
            return lambda _: int(number)
        case ast.Name(id=name):
            return operator.itemgetter(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            inner = _function(operand)
            return lambda indices: -inner(indices)
        case ast.BinOp(op=symbol) if type(symbol) in _OPERATORS:
            apply = _OPERATORS[type(symbol)]
            left, right = _function(tree.left), _function(tree.right)
            return lambda indices: apply(left(indices), right(indices))
    raise SyntaxError
