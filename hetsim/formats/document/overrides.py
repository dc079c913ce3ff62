"""Changing a document's values by dotted keys, such as `links.0.bandwidth`."""

from collections.abc import Mapping
from typing import Any

from hetsim.core.errors import InputError, suggest
from hetsim.formats.document.node import Node

# Under these top-level keys, a lone word is short for a mapping with this one key.
_SHORTHAND = {"runtime": "preset", "data": "policy", "schedulers": "name"}


def overridden(document: Node, overrides: Mapping[str, Any]) -> Node:
    """A changed copy. None removes a key. A list's entry goes by index or name, or `*` for all."""
    value = document.value
    for key, new in overrides.items():
        path = key.split(".")
        try:
            value = _changed(value, path, new, _SHORTHAND.get(path[0], ""))
        except InputError as error:
            raise document.error(f"cannot set '{key}': {error.problem}", error.fix) from None
    return document.holding(value)


def _changed(value: Any, path: list[str], new: Any, shorthand: str) -> Any:
    if not path:
        return new
    step, rest = path[0], path[1:]
    if isinstance(value, list):
        names = [str(item.get("name", "") if isinstance(item, dict) else item) for item in value]
        chosen = [step in ("*", str(index), name) for index, name in enumerate(names)]
        if not any(chosen):
            known = [*map(str, range(len(value))), *filter(None, names)]
            raise InputError(f"the list has no entry '{step}'", fix=suggest(step, known))
        return [
            _changed(item, rest, new, shorthand) if wanted else item
            for item, wanted in zip(value, chosen, strict=True)
        ]
    if isinstance(value, str) and shorthand:
        value = {shorthand: value}
    if not isinstance(value, dict | None):
        raise InputError(f"'{value}' is a single value, which has no '{step}'")
    entries = value or {}
    keys = list(entries) if step == "*" else [step]
    if not keys:
        raise InputError("there is nothing for `*` to stand for")
    changed = entries | {key: _changed(entries.get(key), rest, new, shorthand) for key in keys}
    return {key: part for key, part in changed.items() if part is not None or key not in keys}
