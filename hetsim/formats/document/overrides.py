"""Changing a document's values by dotted keys, such as `links.0.bandwidth`."""

from collections.abc import Mapping
from typing import Any

from hetsim.core.errors import InputError, Place, suggest
from hetsim.formats.document.node import Node

# Under these top-level keys, a lone word is short for a mapping with this one key.
_SHORTHAND = {"runtime": "preset", "data": "policy", "schedulers": "name"}


Keys = tuple[str | int, ...]


def overridden(
    document: Node,
    overrides: Mapping[str, Any],
    prefix: str = "",
    places: Mapping[str, Place] | None = None,
) -> Node:
    """A changed copy. None removes a key. A list's entry goes by index or name, or `*` for all.

    An error in a new value is blamed on its `--set`, or on its entry in `places`. Both know a
    key as the user wrote it, which is with `prefix` before it.
    """
    value, changes = document.value, dict(document.changes)
    for key, new in overrides.items():
        origin = (places or {}).get(prefix + key) or Place(f"--set {prefix}{key}")
        path = key.split(".")
        change = _Change(new, _SHORTHAND.get(path[0], ""))
        try:
            value = change.applied(value, path, ())
        except InputError as error:
            raise InputError(f"cannot set '{key}': {error.problem}", origin, error.fix) from None
        changes |= dict.fromkeys(change.replaced, origin)
    changed = document.holding(value)
    changed.changes = changes
    return changed


class _Change:
    def __init__(self, new: Any, shorthand: str) -> None:
        self.new = new
        self.shorthand = shorthand
        self.replaced: list[Keys] = []

    def applied(self, value: Any, path: list[str], at: Keys) -> Any:
        """A copy of `value`, which is found under the keys `at`, with `path` set in it."""
        if not path:
            self.replaced.append(at)
            return self.new
        step, rest = path[0], path[1:]
        if isinstance(value, list):
            names = [
                str(item.get("name", "") if isinstance(item, dict) else item) for item in value
            ]
            chosen = {index for index, name in enumerate(names) if step in ("*", str(index), name)}
            if not chosen:
                known = [*map(str, range(len(value))), *filter(None, names)]
                raise InputError(f"the list has no entry '{step}'", fix=suggest(step, known))
            return [
                self.applied(item, rest, (*at, index)) if index in chosen else item
                for index, item in enumerate(value)
            ]
        if isinstance(value, str) and self.shorthand:
            value = {self.shorthand: value}
        if not isinstance(value, dict | None):
            raise InputError(f"'{value}' is a single value, which has no '{step}'")
        entries = value or {}
        keys = list(entries) if step == "*" else [step]
        if not keys:
            raise InputError("there is nothing for `*` to stand for")
        if step not in entries and step != "*":
            self.replaced.append((*at, step))
        changed = entries | {key: self.applied(entries.get(key), rest, (*at, key)) for key in keys}
        return {key: part for key, part in changed.items() if part is not None or key not in keys}
