"""WfCommons instances, WfFormat 1.4 and 1.5. Their commands are never run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from hetsim.core.errors import suggest
from hetsim.core.graph import TaskGraph
from hetsim.formats.document import fields
from hetsim.formats.document.fields import Integer, Name, Number, Size
from hetsim.formats.document.node import Node
from hetsim.formats.document.validation import parse, validate
from hetsim.formats.workflows.workflow import Job, workflow_graph

_PROGRAM = re.compile(r"[\w.+/-]{1,200}")  # some systems record a whole script there
_SERIAL_NUMBER = re.compile(r"(?<=.)_(ID)?\d+$")


class _Open(msgspec.Struct, rename="camel", kw_only=True):
    """The format has many more keys, which do not bear on a simulation."""


class _Command(_Open, kw_only=True):
    program: str | None = None


class _Listed(_Open, kw_only=True):
    name: Name
    category: str | None = None
    parents: list[Name] | None = None
    children: list[Name] | None = None


class _UsedFile(_Open, kw_only=True):
    name: Name
    link: Literal["input", "output"]
    size_in_bytes: Size


class _Task14(_Listed, kw_only=True):
    runtime_in_seconds: Number
    priority: Integer | None = None
    command: _Command | None = None
    files: list[_UsedFile] | None = None


class _Workflow14(_Open, kw_only=True):
    tasks: list[_Task14]


class _Task15(_Listed, kw_only=True):
    id: Name
    input_files: list[Name] | None = None
    output_files: list[Name] | None = None


class _File(_Open, kw_only=True):
    id: Name
    size_in_bytes: Size


class _Specification(_Open, kw_only=True):
    tasks: list[_Task15]
    files: list[_File] | None = None


class _Run(_Open, kw_only=True):
    id: Name
    runtime_in_seconds: Number
    priority: Integer | None = None
    command: _Command | None = None


class _Execution(_Open, kw_only=True):
    tasks: list[_Run]


class _Workflow15(_Open, kw_only=True):
    specification: _Specification
    execution: _Execution | None = None


def wfformat_graph(document: Node) -> TaskGraph:
    workflow = document["workflow"]
    newer = workflow["specification"].value is not None
    version = str(document["schemaVersion"].value or ("1.5" if newer else "1.4"))
    if version not in ("1.4", "1.5"):
        raise document["schemaVersion"].error(
            f"this is WfFormat {version:.20}, but hetsim reads 1.4 and 1.5",
            "Convert it with WfCommons' migration tool.",
        )
    validate(workflow, _Workflow15 if version == "1.5" else _Workflow14)
    listed = list(_jobs_15(workflow) if version == "1.5" else _jobs_14(workflow))
    by_id = {job.id: job for job, _ in listed}
    for job, task in listed:
        for child in map(str, task["children"].value or ()):
            if child not in by_id:
                problem = f"'{job.id}' has the unknown child '{child}'"
                raise task["children"].error(problem, suggest(child, by_id))
            by_id[child].parents.setdefault(job.id, job.line)
    name = document["name"].value
    title = name if isinstance(name, str) and name.isprintable() else ""
    return workflow_graph(
        title.strip() or Path(document.file).stem, document.file, [job for job, _ in listed]
    )


def _jobs_14(workflow: Node) -> Iterator[tuple[Job, Node]]:
    for task in workflow["tasks"]:
        job = _job(str(task["name"].value), task, task)
        for used in task["files"]:
            files = job.inputs if used.value["link"] == "input" else job.outputs
            files[str(used.value["name"])] = parse(used["sizeInBytes"], fields.SIZE)
        yield job, task


def _jobs_15(workflow: Node) -> Iterator[tuple[Job, Node]]:
    sizes = {
        str(file.value["id"]): parse(file["sizeInBytes"], fields.SIZE)
        for file in workflow["specification"]["files"]
    }
    runs = {str(run.value["id"]): run for run in workflow["execution"]["tasks"]}
    for task in workflow["specification"]["tasks"]:
        identity = str(task["id"].value)
        if runs and identity not in runs:
            problem = f"task '{identity}' has no run time"
            raise task.error(problem, "Add it to `execution`, with its `runtimeInSeconds`.")
        job = _job(identity, task, runs.get(identity, task.holding(None)))
        for key, files in (("inputFiles", job.inputs), ("outputFiles", job.outputs)):
            for name in map(str, task[key].value or ()):
                if name not in sizes:
                    problem = f"the file '{name}' has no size"
                    raise task[key].error(problem, "Add it to `files`, with its `sizeInBytes`.")
                files[name] = sizes[name]
        yield job, task


def _job(identity: str, task: Node, run: Node) -> Job:
    name, program = str(task["name"].value), run["command"]["program"].value or ""
    codelet = task["category"].value or (name if name != identity else "")
    if not codelet and _PROGRAM.fullmatch(program):
        codelet = program.rpartition("/")[2]
    job = Job(id=identity, codelet=codelet or _SERIAL_NUMBER.sub("", name), line=task.line)
    job.parents = dict.fromkeys(map(str, task["parents"].value or ()), job.line)
    if run.value is not None:
        job.time = {"cpu": parse(run["runtimeInSeconds"], fields.NUMBER)}
    if run["priority"].value is not None:
        job.priority = parse(run["priority"], fields.INTEGER)
    return job
