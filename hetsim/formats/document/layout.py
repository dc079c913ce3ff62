"""Writing documents with one entry a line, which the libraries' writers cannot be told to do."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hetsim.formats.atomic import write_text

_PLAIN = re.compile(r"[A-Za-z_][\w./-]*( [\w./-]+)*|[0-9][0-9.e+-]* [A-Za-z/]+", re.ASCII)
_RESERVED = frozenset({"true", "false", "null", "yes", "no", "on", "off"})
_UNPRINTABLE_IN_YAML = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")


def write_document(path: str | Path, document: Mapping[str, Any]) -> None:
    """As JSON if the path ends in .json, else as YAML."""
    if Path(path).suffix.lower() == ".json":
        write_text(path, _json(document, "") + "\n")
    else:
        write_text(path, "".join(f"{line}\n" for line in _yaml_block(document)))


def _holds_entries(value: Any) -> bool:
    """Whether it is a list of mappings, or a mapping with such a list."""
    if isinstance(value, Mapping):
        return any(isinstance(part, list) and _holds_entries(part) for part in value.values())
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _json(value: Any, indent: str) -> str:
    top = len(indent) <= 2 and isinstance(value, Mapping) and bool(value)
    if not (top or _holds_entries(value)):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, Mapping):
        parts = [f"{inner}{_json(key, inner)}: {_json(part, inner)}" for key, part in value.items()]
        return "{\n" + ",\n".join(parts) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _json(part, inner) for part in value) + f"\n{indent}]"


def _yaml_block(mapping: Mapping[str, Any], *, top: bool = True) -> Iterator[str]:
    for key, value in mapping.items():
        if isinstance(value, list) and _holds_entries(value):
            yield f"{_flow(key)}:"
            for item in value:
                lines = _yaml_block(item, top=False) if _holds_entries(item) else [_flow(item)]
                yield from (("    " if n else "  - ") + line for n, line in enumerate(lines))
        elif top and isinstance(value, Mapping) and value:
            yield f"{_flow(key)}:"
            yield from (f"  {line}" for line in _yaml_block(value, top=False))
        else:
            yield f"{_flow(key)}: {_flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
