"""Pegasus DAX, versions 2 and 3. Nothing is fetched, and no entity is expanded."""

from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException
from defusedxml.sax import parseString

from hetsim.core.errors import InputError, Place, listing, suggest, warn
from hetsim.core.graph import TaskGraph
from hetsim.core.units import parse_size
from hetsim.formats.document.fields import parse_choice, parse_number, parse_real
from hetsim.formats.source import MAX_NESTING, read_bytes, too_deep
from hetsim.formats.workflows.workflow import Job, workflow_graph

_JOBS = ("job", "dag", "dax")
_LINKS = ("input", "output", "inout", "checkpoint", "none")


def read_dax(path: str | Path) -> TaskGraph:
    file = str(path)
    reader = _Reader(file)
    content = read_bytes(path)
    try:
        parseString(content, reader)
    except SAXParseException as error:
        place = Place(file, error.getLineNumber() or 0)
        problem = f"this is not well-formed XML: {error.getMessage()}"
        raise InputError(problem, place, "Check that the file is whole, and its tags.") from None
    except DefusedXmlException:
        problem = "this XML declares entities or refers to another file, which hetsim never expands"
        raise InputError(problem, reader.place(), "Remove the DOCTYPE.") from None
    except (LookupError, ValueError) as error:  # an encoding that the parser lacks
        raise InputError(str(error), Place(file, 1), "Save the file as UTF-8.") from None
    except InputError as error:
        raise error.at(reader.place()) from None
    by_id = {job.id: job for job in reader.jobs}
    for child, parent, line in reader.edges:
        if child not in by_id:
            raise InputError(f"unknown job '{child}'", Place(file, line), suggest(child, by_id))
        by_id[child].parents[parent] = line
    if reader.unsized:
        warn(
            f"{file}: {len(reader.unsized)} files have no size or a negative one, and count as "
            f"0 bytes ({listing(reader.unsized, 3)})"
        )
    return workflow_graph(Path(file).stem, file, reader.jobs)


class _Reader(ContentHandler):
    def __init__(self, file: str) -> None:
        super().__init__()
        self.file = file
        self.locator = Locator()
        self.jobs: list[Job] = []
        self.edges: list[tuple[str, str, int]] = []
        self.unsized: dict[str, None] = {}
        self.open: list[str] = []
        self.child = ""
        self.runtime: list[str] | None = None  # the text of a DAX 3 profile, while it is read

    def place(self) -> Place:
        return Place(self.file, max(self.locator.getLineNumber() or 0, 0))

    def setDocumentLocator(self, locator: Locator) -> None:  # noqa: N802
        self.locator = locator

    def startElement(self, name: str, attrs: AttributesImpl) -> None:  # noqa: N802
        tag, inside = name.rpartition(":")[2], self.open[1] if len(self.open) == 2 else ""
        top = len(self.open) == 1
        if not self.open and tag != "adag":
            problem = f"this XML is no Pegasus DAX: its root is <{name}>"
            raise InputError(problem, fix="A DAX starts with <adag>.")
        self.open.append(tag)
        if len(self.open) > MAX_NESTING:
            raise too_deep(self.place())
        if top and tag in _JOBS:
            identity = _required(attrs, tag, "id")
            job = Job(id=identity, codelet=attrs.get("name") or tag, line=self.place().line)
            if "runtime" in attrs:
                job.time = {"cpu": _seconds(attrs["runtime"], job)}
            self.jobs.append(job)
        elif top and tag == "child":
            self.child = _required(attrs, tag, "ref")
        elif inside == "child" and tag == "parent":
            self.edges.append((self.child, _required(attrs, tag, "ref"), self.place().line))
        elif inside in _JOBS and tag == "uses":
            self._uses(attrs)
        elif inside in _JOBS and tag == "profile" and attrs.get("key") == "runtime":
            self.runtime = []

    def characters(self, content: str) -> None:
        if self.runtime is not None:
            self.runtime.append(content)

    def endElement(self, name: str) -> None:  # noqa: N802
        self.open.pop()
        if self.runtime is not None:
            self.jobs[-1].time = {"cpu": _seconds("".join(self.runtime), self.jobs[-1])}
            self.runtime = None

    def _uses(self, attrs: AttributesImpl) -> None:
        name = attrs.get("name") or _required(attrs, "uses", "file")
        link = parse_choice(attrs.get("link", "none"), "link", _LINKS)
        size = parse_real(attrs.get("size", "-1"))
        if size < 0 and link != "none":
            self.unsized[name] = None
        if link in ("input", "inout"):
            self.jobs[-1].inputs[name] = parse_size(max(size, 0))
        if link in ("output", "inout", "checkpoint"):
            self.jobs[-1].outputs[name] = parse_size(max(size, 0))


def _required(attrs: AttributesImpl, tag: str, key: str) -> str:
    if key not in attrs:
        raise InputError(f"this <{tag}> lacks the attribute '{key}'", fix=f'Add {key}="...".')
    return attrs[key]


def _seconds(text: str, job: Job) -> float:
    try:
        return parse_number(text)
    except InputError as error:
        raise InputError(f"the runtime of '{job.id}': {error.problem}", fix=error.fix) from None
