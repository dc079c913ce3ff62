"""Any graph file: the reader is chosen from the content, and the writer from the suffix."""

import json
import re
from pathlib import Path

from hetsim.core.dependencies import topological_order
from hetsim.core.errors import InputError, Place
from hetsim.core.graph import TaskGraph
from hetsim.formats.document.node import Node, read_document
from hetsim.formats.native.graph_entries import GraphFile
from hetsim.formats.source import read_bytes

_HEAD = 2**18  # bytes, enough to get past any opening comments
_COMMENTS = re.compile(r"(?:\s+|#.*|//.*|/\*(?s:.*?)\*/)*")
_OPENINGS = {
    "DAX": re.compile(r"<[^<]"),
    "DOT": re.compile(r"(strict\s+)?(di)?graph\b(?!\s*:)", re.IGNORECASE),
    "STG": re.compile(r"\d+[ \t\d]*(#.*)?([\r\n]|$)"),
    "StarPU": re.compile(r"(?:[A-Z%]\w*:.*\n){0,40}?(JobId|Control):|[\w,\"]*\bJobId\"?,"),
}
_TASKS_REC = "Give the tasks.rec beside it."
# Files that users take for graphs: how each opens, what it is, and what to give instead.
_LOOKALIKES = [
    (re.compile(r"Handle(: *\w+\n|,)HomeNode"), "StarPU's list of data", _TASKS_REC),
    (re.compile(r"Src: *\d+\nDst:"), "StarPU's list of MPI messages", _TASKS_REC),
    (re.compile(r"%EventDef"), "a Paje trace", "Give the tasks.rec that `starpu_fxt_tool` writes."),
    (
        re.compile(r"(x-pegasus:.*\n( .*\n){0,9})?pegasus: *['\"]?\d"),
        "a workflow in Pegasus 5's YAML",
        "Convert a run of it to WfFormat, with WfCommons.",
    ),
]


def text_format(path: str | Path) -> str:
    """Returns DAX, DOT, STG or StarPU, or '' for a file that has to be YAML or JSON."""
    content = read_bytes(path, _HEAD)
    head = content.decode(json.detect_encoding(content), errors="replace").replace("\r", "\n")
    head = _COMMENTS.sub("", head.replace("\n\n", "\n"), count=1)
    for opening, what, fix in _LOOKALIKES:
        if opening.match(head):
            raise InputError(
                f"this is {what}, which is no graph that hetsim reads", Place(str(path)), fix
            )
    return next((name for name, opening in _OPENINGS.items() if opening.match(head)), "")


def read_graph(
    path: str | Path, durations: str = "models", *, core_counts: bool = False
) -> TaskGraph:
    """Reads hetsim's format, WfFormat, DAX, DOT, STG or a StarPU trace, gzipped or not.

    `durations` says whether a StarPU trace's tasks last as `models` say, or as in the `trace`.
    With `core_counts`, a job of a WfFormat or DAX file holds the cores that it recorded.
    """
    kind = text_format(path)
    if not kind:
        return document_graph(read_document(path), core_counts=core_counts)
    if kind == "StarPU":
        from hetsim.formats.starpu.trace import read_trace

        return _checked(read_trace(Path(path), durations))
    from hetsim.formats.workflows import dax, dot, stg

    if kind == "DAX":
        return _checked(dax.read_dax(path, core_counts=core_counts))
    readers = {"DOT": dot.read_dot, "STG": stg.read_stg}
    return _checked(readers[kind](path))


def document_graph(document: Node, *, core_counts: bool = False) -> TaskGraph:
    if document["workflow"].value is not None:
        from hetsim.formats.workflows.wfformat import wfformat_graph

        return _checked(wfformat_graph(document, core_counts=core_counts))
    is_other_json = ".json" in document.file.lower() and isinstance(document.value, dict)
    is_other_json = is_other_json and document.value.keys().isdisjoint(GraphFile.__struct_fields__)
    if is_other_json or not isinstance(document.value, dict):
        raise document.error(
            "this file is empty"
            if document.value is None
            else "this is not a task graph or a profile",
            "hetsim reads its own YAML or JSON (with `data` and `tasks`), WfFormat, DAX, DOT, STG "
            "and StarPU's tasks.rec, and profiles of PyTorch (with `traceEvents`) and "
            "Nsight Systems.",
        )
    from hetsim.formats.native.graph_file import graph_from

    return _checked(graph_from(document))


def _checked(graph: TaskGraph) -> TaskGraph:
    if not graph.steps:
        raise InputError("this graph has no tasks", Place(graph.file), "Add at least one.")
    topological_order(graph)  # This raises an error if there is a cycle.
    return graph


def write_graph(graph: TaskGraph, path: str | Path) -> None:
    """Writes hetsim's format to a .yaml or .json file, or DOT to a .dot file."""
    suffix = Path(path).suffix.lower()
    if suffix in (".dot", ".gv"):
        from hetsim.formats.workflows.dot import write_dot

        write_dot(graph, path)
    elif suffix in (".yaml", ".yml", ".json"):
        from hetsim.formats.native.graph_writer import write_graph_file

        write_graph_file(graph, path)
    else:
        problem = "the name does not say which format to write"
        raise InputError(problem, Place(str(path)), "End it in .yaml, .json or .dot.")
