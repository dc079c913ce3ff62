"""A mapping that takes the keys it lacks from another, which may be in another file."""

from collections.abc import Iterator, Mapping
from typing import Any

from hetsim.formats.document.node import Node


class Spliced(Node):
    """A value that stands in one place, but was written, whole or in parts, in others.

    Errors and relative paths go by where a part was written.
    """

    __slots__ = ("origin", "parts")

    def __init__(
        self, value: Any, origin: Node, parts: Mapping[str | int, Node], position: Node
    ) -> None:
        super().__init__(value, origin.file, None, position.parent, position.key)
        self.changes = position.changes
        self.origin = origin
        self.parts = parts

    def __getitem__(self, key: str | int) -> Node:
        part = super().__getitem__(key)
        origin = self.parts.get(key)
        if origin is None or (key,) in self.changes:
            return part
        return Spliced(
            part.value, origin, origin.parts if isinstance(origin, Spliced) else {}, part
        )

    def __iter__(self) -> Iterator[Node]:
        return (self[part.key] for part in super().__iter__())

    def holding(self, value: Any) -> Node:
        return Spliced(value, self.origin, self.parts, self)

    def _locate(self) -> tuple[int, Any]:
        return self.origin._locate()


def mapping_of(parts: Mapping[str | int, Node], position: Node) -> Node:
    return Spliced({key: part.value for key, part in parts.items()}, position, parts, position)


def list_of(items: list[Node], position: Node) -> Node:
    return Spliced([item.value for item in items], position, dict(enumerate(items)), position)
