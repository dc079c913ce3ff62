"""OpenACC's data clauses, which a region has in a graph file and in a scenario alike."""

from typing import Any

from hetsim.formats.document.fields import NAME, Name
from hetsim.formats.document.node import Node
from hetsim.formats.document.validation import Entry, parse_all

Names = Name | list[Name] | None
CLAUSES = ("copy", "copyin", "copyout", "create")


class ClausesEntry(Entry, kw_only=True):
    copy: Names = None
    copyin: Names = None
    copyout: Names = None
    create: Names = None
    device: Name | None = None


def read_clauses(node: Node) -> dict[str, Any]:
    return {clause: parse_all(node[clause], NAME) for clause in CLAUSES}
