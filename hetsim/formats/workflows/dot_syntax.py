"""Graphviz's DOT language, as nodes and edges with their attributes and lines.

pydot's parser gives no lines, takes 2 ms for each, and doubles its time with every level of
braces; pygraphviz needs Graphviz installed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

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
        self.merged: dict[tuple[str, str], Attributes] | None = None  # a strict graph's edges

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
        if self.accept("strict"):
            self.merged = {}
        self.expect("digraph")
        self.accept(_NAME)
        self.block({"node": {}, "edge": {}, "graph": {}}, 0)
        self.accept(";")
        self.expect(_END)
        return self.result

    def block(self, outer: dict[str, Attributes], depth: int) -> dict[str, None]:
        """Returns the nodes that it names."""
        if depth >= MAX_NESTING:
            raise too_deep(Place(self.file, self.line))
        defaults, named = dict(outer), dict[str, None]()
        self.expect("{")
        while not self.accept("}"):
            kind = self.kind
            if kind in defaults and self.accept(kind):
                defaults[kind] = defaults[kind] | self.attributes()
            elif not self.accept(";"):
                named |= self.statement(defaults, depth)
        return named

    def statement(self, defaults: dict[str, Attributes], depth: int) -> dict[str, None]:
        line, is_subgraph = self.line, self.kind != _NAME
        first = None if is_subgraph else self.name()
        if first is not None and self.accept("="):  # an attribute of the graph
            self.name()
            return {}
        ends = [self.end(defaults, depth, first)]
        while self.accept("->"):
            ends.append(self.end(defaults, depth, None))
        attributes = self.attributes()
        if len(ends) == 1 and not is_subgraph:
            for node in ends[0]:
                self.result.nodes[node][1].update(attributes)
        for tails, heads in pairwise(ends):
            count = len(self.result.edges) + len(tails) * len(heads)
            check_limit(count, MAX_DATA, "edges", Place(self.file, line))
            for tail in tails:
                for head in heads:
                    self.edge(tail, head, line, defaults["edge"], attributes)
        return {node: None for end in ends for node in end}

    def edge(self, tail: str, head: str, line: int, default: Attributes, own: Attributes) -> None:
        fresh = default | own
        kept = fresh if self.merged is None else self.merged.setdefault((tail, head), fresh)
        if kept is fresh:
            self.result.edges.append((tail, head, line, fresh))
        else:
            kept.update(own)

    def end(self, defaults: dict[str, Attributes], depth: int, name: str | None) -> dict[str, None]:
        """A subgraph or a list of nodes, whose first name may have been read already."""
        if name is None and self.kind in ("subgraph", "{"):
            if self.accept("subgraph"):
                self.accept(_NAME)
            return self.block(defaults, depth + 1)
        nodes: dict[str, None] = {}
        while not nodes or self.accept(","):
            line = self.line
            node = self.name() if name is None or nodes else name
            while self.accept(":"):  # a port only matters to a drawing
                self.name()
            if node not in self.result.nodes:
                self.result.nodes[node] = line, dict(defaults["node"])
            nodes[node] = None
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
