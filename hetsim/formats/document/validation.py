"""Checking a document against msgspec structs, and saying in plain words where it departs."""

from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from hetsim.core.errors import InputError, suggest
from hetsim.formats.document.fields import NAME, Scalar
from hetsim.formats.document.node import Node
from hetsim.formats.source import too_deep

T = TypeVar("T")


class Entry(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    """A mapping with fixed keys. Its fields hold what was written; `scalars` interprets them."""


class FileEntry(Entry, kw_only=True):
    """What any file may have at its top."""

    format: int | float | str | None = None
    schema: str | None = msgspec.field(default=None, name="$schema")


def validate(node: Node, expected: type[T]) -> T:
    try:
        try:
            return msgspec.convert(node.value, expected)
        except (msgspec.ValidationError, UnicodeError):
            raise _fault(node, expected) from None
    except RecursionError:
        raise too_deep(node.place) from None


def validate_file(document: Node, expected: type[T]) -> T:
    """Top-level keys that start with `x-` or a dot are the user's, as a home for anchors."""
    if isinstance(document.value, dict):
        kept = {k: v for k, v in document.value.items() if not k.startswith(("x-", "."))}
        document = document.holding(kept)
    return validate(document, expected)


def scalars(node: Node, entry: type[msgspec.Struct]) -> dict[str, Any]:
    """The single values that a validated mapping gives, interpreted, by their fields' names."""
    known = _scalar_fields(entry)
    found = {}
    for key, value in (node.value or {}).items():
        if key in known:
            name, scalar = known[key]
            if value is None:  # a forgotten figure must not pass for the default
                problem = f"{node[key].title} is empty"
                raise node[key].error(problem, f"Give {scalar.expected}, or remove the key.")
            try:
                found[name] = scalar.parse(value)
            except InputError as error:
                raise _about(node[key], error) from None
    return found


def parse(node: Node, scalar: Scalar) -> Any:
    if node.value is None:
        raise node.error(f"{node.title} is empty", "Give it a value, or remove the key.")
    try:
        return scalar.parse(node.value)
    except InputError as error:
        raise _about(node, error) from None


def parse_each(node: Node, scalar: Scalar) -> dict[str, Any]:
    """The values of a validated mapping, interpreted."""
    return {str(part.key): parse(part, scalar) for part in node}


def parse_all(node: Node, scalar: Scalar) -> tuple[Any, ...]:
    """The items of a validated list, for which a lone value may stand."""
    if node.value is None or isinstance(node.value, list):
        return tuple(parse(part, scalar) for part in node)
    return (parse(node, scalar),)


def written(value: Any, entry: type[msgspec.Struct]) -> dict[str, Any]:
    """The reverse of `scalars` for a dataclass, without the fields that are at their defaults."""
    declared = value.__dataclass_fields__
    return {
        key: scalar.write(getattr(value, name))
        for key, (name, scalar) in _scalar_fields(entry).items()
        if name in declared and getattr(value, name) != declared[name].default
    }


def _about(node: Node, error: InputError) -> InputError:
    return node.error(f"{node.title}: {error.problem}", error.fix)


@cache
def _scalar_fields(entry: type[msgspec.Struct]) -> Mapping[str, tuple[str, Scalar]]:
    found = {}
    for field in msgspec.structs.fields(entry):
        members = _members(field.type)
        if len(members) == 1 and isinstance(members[0], Scalar):
            found[field.encode_name] = field.name, members[0]
    return found


def _members(annotation: Any) -> list[Any]:
    """The alternatives of a type, other than None: Scalars, structs, lists, dicts, plain types."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [note for note in arguments if isinstance(note, Scalar)] or _members(arguments[0])
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in _members(argument)]
    return [] if annotation is NoneType else [annotation]


def _is_struct(member: Any) -> bool:
    return isinstance(member, type) and issubclass(member, msgspec.Struct)


def _fits(node: Node, annotation: Any) -> bool:
    try:
        msgspec.convert(node.value, annotation)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def _fault(node: Node, annotation: Any) -> InputError:
    """msgspec's own message has no line, no suggestion, and no key for a part of a dict."""
    members = _members(annotation)
    for member in members:
        if _is_struct(member) and isinstance(node.value, dict):
            return _fault_in_entry(node, member)
        if isinstance(node.value, dict | list) and get_origin(member) is type(node.value):
            for part in node:
                if not _fits(part, get_args(member)[-1]):
                    return _fault(part, get_args(member)[-1])
    wanted = _wanted(annotation)
    if NAME in members and not isinstance(node.value, dict | list):
        wanted += "; quote a name that looks like a decimal number, true, false or null"
    if node.value is None:
        return node.error(f"{node.title} is empty", f"It should be {wanted}.")
    found = "a list" if isinstance(node.value, list) else "a mapping"
    if not isinstance(node.value, dict | list):
        found = f"'{node.value!s:.60}'"
    return node.error(f"{node.title} cannot be {found}", f"It should be {wanted}.")


def _fault_in_entry(node: Node, entry: type[msgspec.Struct]) -> InputError:
    fields = {field.encode_name: field for field in msgspec.structs.fields(entry)}
    for part in node:
        key = str(part.key)
        if key in fields:
            if not _fits(part, fields[key].type):
                return _fault(part, fields[key].type)
        elif entry.__struct_config__.forbid_unknown_fields:
            return unknown_key(part, [name for name in fields if name != "$schema"])
    for key, field in fields.items():
        if field.required and key not in node.value:
            wanted = _wanted(field.type)
            return node.error(f"{node.title} lacks the key '{key}'", f"Add `{key}`: {wanted}.")
    return node.error(f"{node.title} is not valid")


def unknown_key(part: Node, known: list[str]) -> InputError:
    key = str(part.key)
    fix = suggest(key, known)
    if part.value is None and ":" in key:
        fix = "Put a space after the colon."
    elif part.value is None and key[:1].isdigit():
        fix = "A comma ends a value here. Use a point for decimals, and no thousands separator."
    return part.error(f"unknown key '{key}' in {(part.parent or part).title}", fix)


def _wanted(annotation: Any) -> str:
    for member in (annotation, *get_args(annotation)):
        for note in getattr(member, "__metadata__", ()):
            if isinstance(note, msgspec.Meta) and note.description:
                return note.description
    return ", or ".join(dict.fromkeys(map(_describe, _members(annotation))))


def _describe(member: Any) -> str:
    if isinstance(member, Scalar):
        return member.expected
    if _is_struct(member):
        keys = [f.encode_name for f in msgspec.structs.fields(member) if f.required]
        return "a mapping" + (f" with {', '.join(keys)}" if keys else " of `key: value` pairs")
    plain: dict[Any, str] = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}
    origin: Any = get_origin(member)
    return plain.get(origin or member, "a number")
