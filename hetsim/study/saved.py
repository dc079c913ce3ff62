"""Saved results: a zip archive of `result.json` and each run's columns. Reading runs no code."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hetsim.analysis.profile_facts import ProfileFacts
from hetsim.analysis.result import Interval, Result, Run, WhatIf
from hetsim.core.errors import InputError, Place
from hetsim.core.platform import Link
from hetsim.formats.atomic import replacing
from hetsim.formats.native.timeline_file import TimelineHeader, columns_of, header_of, timeline_from
from hetsim.formats.source import read_bytes

FORMAT = 1
MAX_SAVED_SIZE = 16 * 2**30  # decompressed; a run of a million tasks takes a quarter of a GiB
_INDEX = "result.json"
_HOW_TO_SAVE = "Results are saved by `hetsim run SCENARIO --save FILE`."


@dataclass(frozen=True)
class _SavedRun:
    timeline: TimelineHeader
    interval: Interval | None
    estimate: tuple[float, float] | None = None
    facts: ProfileFacts | None = None


@dataclass(frozen=True)
class _Index:
    format: int
    name: str
    inputs: dict[str, str]
    warnings: tuple[str, ...]
    what_ifs: tuple[WhatIf, ...]
    links: tuple[Link, ...]
    runs: tuple[_SavedRun, ...]
    combined: tuple[WhatIf, ...] = ()
    settings: dict[str, bool | int | float | str] = field(default_factory=dict)


def save_result(result: Result, path: str | Path) -> None:
    """Writes the whole result. The same result always gives the same bytes."""
    index = _Index(
        format=FORMAT,
        name=result.name,
        inputs=dict(result.inputs),
        warnings=result.warnings,
        what_ifs=result.what_ifs,
        links=result.links,
        runs=tuple(
            _SavedRun(header_of(r.timeline), r.interval, r.estimate, r.facts) for r in result.runs
        ),
        combined=result.combined,
        settings=dict(result.settings),
    )
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        _add(archive, _INDEX, json.dumps(msgspec.to_builtins(index)).encode())
        for number, run in enumerate(result.runs):
            for name, content in columns_of(run.timeline):
                _add(archive, f"{number}/{name}", content)


def is_saved_result(path: str | Path) -> bool:
    return read_bytes(path, 2) == b"PK"


def load_result(path: str | Path) -> Result:
    """Reads what `save_result` or `hetsim run --save` wrote."""
    place = Place(str(path))
    if not is_saved_result(path):
        raise InputError("this is not a file of saved results", place, _HOW_TO_SAVE)
    try:
        with zipfile.ZipFile(path) as archive:
            index = _read_index(archive, place)
            runs = tuple(_run(run, archive, number) for number, run in enumerate(index.runs))
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        KeyError,
        ValueError,
        RuntimeError,
        msgspec.ValidationError,
    ) as error:
        problem = f"the saved results are damaged or cut short ({error})"
        raise InputError(problem, place, f"Save them again. {_HOW_TO_SAVE}") from None
    return Result(
        index.name,
        runs,
        index.what_ifs,
        index.warnings,
        index.inputs,
        index.links,
        index.combined,
        index.settings,
    )


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _run(saved: _SavedRun, archive: zipfile.ZipFile, number: int) -> Run:
    timeline = timeline_from(saved.timeline, lambda name: archive.read(f"{number}/{name}"))
    return Run(timeline, saved.interval, saved.estimate, saved.facts)


def _read_index(archive: zipfile.ZipFile, place: Place) -> _Index:
    if _INDEX not in archive.namelist():
        raise InputError("this archive holds no saved results", place, _HOW_TO_SAVE)
    if sum(entry.file_size for entry in archive.infolist()) > MAX_SAVED_SIZE:
        problem = f"the results, decompressed, are past the limit of {MAX_SAVED_SIZE >> 30} GiB"
        raise InputError(problem, place, "Save fewer schedulers in one file.")
    document = json.loads(archive.read(_INDEX))
    written = document.get("format") if isinstance(document, dict) else None
    if isinstance(written, int) and written > FORMAT:
        problem = f"these results are in format {written}, and this hetsim reads format {FORMAT}"
        raise InputError(problem, place, "Upgrade hetsim.")
    index = msgspec.convert(document, _Index)
    if not index.runs or any(run.interval and not run.interval.makespans for run in index.runs):
        raise ValueError("a list of runs is empty")
    return index
