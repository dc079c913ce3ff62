"""Graphviz's DOT language, as nodes and edges with their attributes and lines.

pydot's parser gives no lines, takes 2 ms for each, and doubles its time with every level of
braces; pygraphviz needs Graphviz installed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product

from hetsim.core.errors import InputError, Place
from hetsim.core.limits import MAX_DATA, check_limit
from hetsim.formats.source import MAX_NESTING, too_deep

_TOKEN = re.compile(
    r"""(?P<gap>\s+|//.*|\#.*|/\*(?s:.*?)\*/)
      | (?P<text>"[^"\\]*(?:\\(?s:.)[^"\\]*)*"|<[^<>]*(?:<[^<>]*>[^<>]*)*>)
      | (?P<symbol>->|--|[][{}=;,:+])
      | (?P<word>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])|[\w\x80-\U0010ffff]+)
      | (?P<stray>.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r'\\(?:(["\\])|\n)')
_KEYWORDS = ("strict", "digraph", "graph", "subgraph", "node", "edge")
_NAME, _END = "a name", "the end of the file"

Attributes = dict[str, tuple[str, int]]  # each value with its line


@dataclass
class DotGraph:
    nodes: dict[str, tuple[int, Attributes]] = field(default_factory=dict)
    edges: list[tuple[str, str, int, Attributes]] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)


class _Subgraph:
    """A subgraph that is opened again under its name keeps its nodes and its own defaults."""

    def __init__(self, parent: "_Subgraph | None" = None) -> None:
        self.outermost_first: list[_Subgraph] = [*(parent.outermost_first if parent else []), self]
        self.nodes: dict[str, None] = {}
        self.subgraphs: dict[str, _Subgraph] = {}
        self.own: dict[str, Attributes] = {"node": {}, "edge": {}, "graph": {}}

    def defaults(self, kind: str) -> Attributes:
        return {
            key: value for each in self.outermost_first for key, value in each.own[kind].items()
        }


def parse_dot(text: str, file: str) -> DotGraph:
    return _Parser(text, file).graph()


def _tokens(text: str) -> Iterator[tuple[str, str, int]]:
    """Each token's kind, text and line. A symbol or a keyword is its own kind."""
    line = 1
    for match in _TOKEN.finditer(text):
        word = match[0]
        if match.lastgroup == "text":
            inner = word[1:-1]
            yield _NAME, _ESCAPE.sub(r"\1", inner) if "\\" in inner else inner, line
        elif match.lastgroup == "word":
            yield word.lower() if word.lower() in _KEYWORDS else _NAME, word, line
        elif match.lastgroup != "gap":
            yield word, word, line
        line += word.count("\n")
    yield _END, "", line - text.endswith("\n")


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.tokens = _tokens(text)
        self.kind, self.text, self.line = next(self.tokens)
        self.result = DotGraph()
        self.is_strict = False
        # A strict graph has one edge between two nodes; any other has one for each `key`.
        self.identified: dict[tuple[str, str, str], Attributes] = {}

    def accept(self, kind: str) -> bool:
        if self.kind != kind:
            return False
        self.kind, self.text, self.line = next(self.tokens, (_END, "", self.line))
        return True

    def expect(self, kind: str) -> str:
        text = self.text
        if self.kind in ("graph", "--") and not self.accept(kind):
            raise InputError(
                "this DOT graph is undirected, so it does not say which task comes first",
                Place(self.file, self.line),
                "Write `digraph`, with edges as in `a -> b`.",
            )
        if not self.accept(kind):
            wanted = kind if kind in (_NAME, _END) else f"'{kind}'"
            found = _END if self.kind == _END else f"'{self.text:.40}'"
            raise InputError(
                f"this is not valid DOT: {wanted} is expected, not {found}",
                Place(self.file, self.line),
                'Check the brackets and quotes. Statements read `a [size="1e9"];` and `a -> b;`.',
            )
        return text

    def name(self) -> str:
        text = self.expect(_NAME)
        while self.accept("+"):
            text += self.expect(_NAME)
        return text

    def graph(self) -> DotGraph:
        self.is_strict = self.accept("strict")
        self.expect("digraph")
        if self.kind == _NAME:
            self.name()
        whole = _Subgraph()
        self.block(whole)
        self.accept(";")
        self.expect(_END)
        self.result.attributes = whole.own["graph"]
        return self.result

    def block(self, scope: _Subgraph) -> None:
        if len(scope.outermost_first) > MAX_NESTING:
            raise too_deep(Place(self.file, self.line))
        self.expect("{")
        while not self.accept("}"):
            kind = self.kind
            if kind in scope.own and self.accept(kind):
                scope.own[kind] |= self.attributes()
            elif not self.accept(";"):
                self.statement(scope)

    def statement(self, scope: _Subgraph) -> None:
        line, is_subgraph = self.line, self.kind != _NAME
        first = None if is_subgraph else self.name()
        if first is not None and self.accept("="):
            scope.own["graph"][first] = self.name(), line
            return
        ends = [self.end(scope, first)]
        while self.accept("->"):
            ends.append(self.end(scope, None))
        attributes = self.attributes()
        if len(ends) == 1 and not is_subgraph:
            for node in ends[0]:
                self.result.nodes[node][1].update(attributes)
        for tails, heads in pairwise(ends):
            count = len(self.result.edges) + len(tails) * len(heads)
            check_limit(count, MAX_DATA, "edges", Place(self.file, line))
            for tail, head in product(tails, heads):
                self.edge(tail, head, line, scope.defaults("edge"), attributes)

    def edge(self, tail: str, head: str, line: int, default: Attributes, own: Attributes) -> None:
        kept = fresh = default | own
        if self.is_strict or "key" in own:
            key = "" if self.is_strict else own["key"][0]
            kept = self.identified.setdefault((tail, head, key), fresh)
        if kept is fresh:
            self.result.edges.append((tail, head, line, fresh))
        else:
            kept.update(own)

    def end(self, scope: _Subgraph, name: str | None) -> dict[str, None]:
        """Reads a subgraph or a list of nodes, whose first name may have been read already."""
        if name is None and self.kind in ("subgraph", "{"):
            inner = _Subgraph(scope)
            if self.accept("subgraph") and self.kind == _NAME:
                inner = scope.subgraphs.setdefault(self.name(), inner)
            # Older releases of Graphviz let a subgraph's name stand alone for its nodes.
            if self.kind == "{" or not inner.nodes:
                self.block(inner)
            return inner.nodes
        nodes: dict[str, None] = {}
        while not nodes or self.accept(","):
            line = self.line
            node = self.name() if name is None or nodes else name
            while self.accept(":"):  # A port matters only to a drawing.
                self.name()
            if node not in self.result.nodes:
                self.result.nodes[node] = line, scope.defaults("node")
            nodes[node] = None
        for each in scope.outermost_first:
            each.nodes |= nodes
        return nodes

    def attributes(self) -> Attributes:
        found: Attributes = {}
        while self.accept("["):
            while not self.accept("]"):
                line, key = self.line, self.name()
                self.expect("=")
                found[key] = self.name(), line
                if not self.accept(","):
                    self.accept(";")
        return found
