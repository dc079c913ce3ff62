"""YAML as plain values and their lines, built from ruamel.yaml's parser events.

Building them here is several times quicker than ruamel.yaml's loader that keeps lines, never
constructs an object that a tag names, and lets the limits apply while the file is being read.
"""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from hetsim.core.errors import InputError, Place
from hetsim.formats.source import MAX_ALIAS_VALUES, MAX_NESTING, too_deep

# Maps each key or index to its line and to the lines of its parts. To save memory, a value on the
# same line as its parent is left out.
Lines = dict[str | int, tuple[int, "Lines"]]

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Forms that YAML's versions read differently, such as 010, 1:30 and `no`, stay text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_FLOAT = re.compile(
    r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"
)
_NO_LINES: Lines = {}


def plain_value(text: str) -> Any:
    """What an unquoted scalar stands for."""
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text[0] > "9":
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def parse_yaml(text: str, file: str) -> tuple[Any, Lines]:
    text = text.replace("\u00a0", " ")  # text copied from a web page has no-break spaces
    try:
        try:
            return _Builder(YAML(typ="safe").parse(text), file).document()
        except YAMLError:
            # The C parser is twenty times as fast, but only knows YAML 1.1, which forbids
            # such ordinary things as the colon in `[eager, mine.py:Mine]`.
            return _Builder(YAML(typ="safe", pure=True).parse(text), file).document()
    except YAMLError as error:
        raise _syntax_error(error, text, file) from None
    except (AssertionError, ValueError, OverflowError) as error:  # a bad %YAML line or \U escape
        raise InputError(f"this is not valid YAML: {error}", Place(file)) from None


def _syntax_error(error: YAMLError, text: str, file: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    start = getattr(error, "context_mark", None)
    if start is not None and start.line != line:
        problem += f", {getattr(error, 'context', '')} that starts on line {start.line + 1}"
    fix = "Check the indentation and brackets, and quote text that holds any of [ ] { } , : # *."
    if "\\t" in problem:
        fix = "Indent with spaces: YAML forbids tabs there."
    return InputError(f"this is not valid YAML: {problem}", Place(file, line + 1), fix)


class _Builder:
    def __init__(self, stream: Iterator[Any], file: str) -> None:
        self.stream = stream
        self.file = file
        self.anchors: dict[str, tuple[Any, Lines, int]] = {}  # with the count of values in each
        self.count = 0
        self.aliased = 0

    def document(self) -> tuple[Any, Lines]:
        found: tuple[Any, Lines] = None, _NO_LINES
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                another = self.value(next(self.stream), 0, 1)
                if found[0] is None:
                    found = another
                elif another[0] is not None:
                    problem = "a second YAML document starts here"
                    raise self.error(event, problem, "Keep one document in a file.")
        return found

    def value(self, event: Any, depth: int, line: int) -> tuple[Any, Lines]:
        kind = type(event)
        if kind is events.AliasEvent:
            return self.alias(event)
        if event.ctag is not None and not str(event.tag).endswith((":str", ":map", ":seq")):
            raise self.error(event, f"the YAML tag '{event.tag}' is not supported", "Remove it.")
        before = self.count
        self.count += 1
        if kind is events.ScalarEvent:
            plain = not event.style and event.ctag is None
            value, lines = plain_value(event.value) if plain else event.value, _NO_LINES
        elif depth >= MAX_NESTING:
            raise too_deep(Place(self.file, event.start_mark.line + 1))
        elif kind is events.SequenceStartEvent:
            value, lines = self.sequence(line, depth + 1)
        else:
            value, lines = self.mapping(line, depth + 1)
        if event.anchor is not None:
            self.anchors[event.anchor] = value, lines, self.count - before
        return value, lines

    def alias(self, event: Any) -> tuple[Any, Lines]:
        if event.anchor not in self.anchors:
            raise self.error(
                event,
                f"the alias '*{event.anchor}' has no finished anchor before it",
                f"Mark an earlier value with '&{event.anchor}', or quote this if it is text.",
            )
        value, lines, count = self.anchors[event.anchor]
        self.count += count
        self.aliased += count
        if self.aliased > MAX_ALIAS_VALUES:
            problem = f"alias expansion is past the limit of {MAX_ALIAS_VALUES:,} values"
            raise self.error(event, problem, "Use fewer nested aliases; a loop repeats tasks.")
        return value, lines

    def sequence(self, start: int, depth: int) -> tuple[list[Any], Lines]:
        items: list[Any] = []
        lines: Lines = {}
        for event in self.stream:
            if type(event) is events.SequenceEndEvent:
                break
            line = event.start_mark.line + 1
            item, inner = self.value(event, depth, line)
            if inner or line != start:
                lines[len(items)] = line, inner or _NO_LINES
            items.append(item)
        return items, lines

    def mapping(self, start: int, depth: int) -> tuple[dict[str, Any], Lines]:
        entries: dict[str, Any] = {}
        lines: Lines = {}
        merged: list[Any] = []
        for event in self.stream:
            if type(event) is events.MappingEndEvent:
                break
            key = self.key(event, depth)
            if key in entries:
                first = lines[key][0] if key in lines else start
                problem = f"duplicate key '{key}': it is given on line {first} already"
                raise self.error(event, problem, "Keep one of them.")
            line = event.start_mark.line + 1
            value, inner = self.value(next(self.stream), depth, line)
            if key == "<<" and not getattr(event, "style", None):
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(defaults, dict) for defaults in merged):
                    raise self.error(event, "`<<` merges mappings only", "Write `<<: *anchor`.")
                continue
            entries[key] = value
            if inner or line != start:
                lines[key] = line, inner or _NO_LINES
        for defaults in merged:
            entries = defaults | entries
        return entries, lines

    def key(self, event: Any, depth: int) -> str:
        """Keys are text as written, so that a datum may be called 1, 1.10 or null."""
        if type(event) is events.ScalarEvent and event.anchor is None:
            return str(event.value)
        key = self.value(event, depth, 0)[0]
        if isinstance(key, dict | list):
            fix = "Quote a name that holds brackets or braces."
            raise self.error(event, "a key must be a name, not a list or a mapping", fix)
        return str(key)

    def error(self, event: Any, problem: str, fix: str) -> InputError:
        return InputError(problem, Place(self.file, event.start_mark.line + 1), fix)
