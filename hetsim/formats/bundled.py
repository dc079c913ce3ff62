"""The platforms, traces and scenarios that come with hetsim, found by name."""

from pathlib import Path
from typing import Literal

from hetsim.core.bundle import bundled_folder
from hetsim.core.errors import InputError, Place, suggest
from hetsim.formats.source import is_file

Kind = Literal["platforms", "traces", "scenarios"]

_SUFFIXES = (".yaml", ".json", ".dot", ".xml", ".stg", ".rec", ".sqlite")


def bundled(kind: Kind) -> dict[str, Path]:
    """The files by name. That is a file's stem, or the name of a folder with a tasks.rec."""
    folder = bundled_folder(kind)
    found = {path.parent.name: path for path in folder.glob("*/tasks.rec*")}
    for path in folder.glob("*"):
        plain = Path(path.name.removesuffix(".gz"))
        if plain.suffix in _SUFFIXES and not plain.stem.endswith(".models"):
            found[plain.stem] = path
    return dict(sorted(found.items()))


def find(kind: Kind, name: str, path: Path, place: Place | None = None) -> Path:
    """The file at `path`, which is `name` read as a path, or else the one bundled as `name`."""
    if is_file(path):
        return path
    known = bundled(kind)
    if name.strip().casefold() in known:
        return known[name.strip().casefold()]
    problem = (
        f"unknown {kind[:-1]} '{name}': there is no file {path}, and none is bundled by that name"
    )
    if Path(name).suffix or len(Path(name).parts) > 1:  # It is written as a path, not as a name.
        problem = f"{path} is a folder" if path.is_dir() else f"there is no file {path}"
    if is_file(f"{path}.yaml"):
        raise InputError(problem, place, f"Did you mean '{name}.yaml'?")
    raise InputError(problem, place, f"Give a file's path, or a name. {suggest(name, known)}")
