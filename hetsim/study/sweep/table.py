"""A sweep's CSV file, which is also what it resumes from."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from hetsim.analysis.sweep import Dimension, Outcome
from hetsim.core.errors import InputError, Place
from hetsim.formats.atomic import write_bytes
from hetsim.formats.exports.csv_file import csv_cell, write_csv
from hetsim.study.sweep.point import digest_of

_FIGURES: Mapping[str, Callable[[str], float]] = {
    **dict.fromkeys(("makespan_s", "completion_s", "lower_bound_s"), float),
    **dict.fromkeys(("tasks", "tasks_on_cpu", "tasks_on_gpu"), int),
    **dict.fromkeys(("bytes_h2d", "bytes_d2h", "bytes_d2d"), int),
    **dict.fromkeys(("flops", "interval_low_s", "interval_median_s", "interval_high_s"), float),
}
_KEY = "row_key"
_BETWEEN_WARNINGS = " | "


class Table:
    """A row's key is its inputs' digest and a checksum, so a torn or edited row is never reused."""

    def __init__(
        self, path: Path, dimensions: Sequence[Dimension], digests: Sequence[str], *, repeats: bool
    ) -> None:
        self.path = path
        self.old_path = path.with_suffix(".old.csv")
        self._digests = digests
        self._settings = list(product(*(dimension.values for dimension in dimensions)))
        self._figures = [name for name in _FIGURES if repeats or not name.startswith("interval")]
        keys = [key for dimension in dimensions for key in dimension.keys]
        self._header = [*keys, "status", *self._figures, "error", "warnings", _KEY]
        self._current = _intact_rows(path)
        self.outdated = len(self._current.keys() - set(digests))

    def finished(self) -> dict[int, Outcome]:
        """What earlier runs found, by point. Failed points get another try."""
        known = _intact_rows(self.old_path) | self._current
        return {n: known[digest] for n, digest in enumerate(self._digests) if digest in known}

    @contextmanager
    def appending(
        self, outcomes: Mapping[int, Outcome]
    ) -> Iterator[Callable[[int, Outcome], None]]:
        """Starts the file with these rows, and yields a function that adds one."""
        if self.outdated:
            write_bytes(self.old_path, self.path.read_bytes())
        self.write(outcomes)
        with self.path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

            def append(index: int, outcome: Outcome) -> None:
                try:
                    writer.writerow(map(csv_cell, self._row(index, outcome)))
                    file.flush()
                except OSError as error:
                    problem = f"cannot write this file: {error.strerror}"
                    raise InputError(problem, Place(str(self.path))) from None

            yield append

    def write(self, outcomes: Mapping[int, Outcome]) -> None:
        write_csv(self.path, self._header, (self._row(n, outcomes[n]) for n in sorted(outcomes)))

    def _row(self, index: int, outcome: Outcome) -> list[object]:
        figures = {name: outcome.figures.get(name, "") for name in self._figures}
        warnings = str(csv_cell(_BETWEEN_WARNINGS.join(outcome.warnings)))
        written = {name: str(value) for name, value in figures.items()} | {"warnings": warnings}
        return [
            *(_on_one_line(cell) for cells in self._settings[index] for cell in cells),
            "failed" if outcome.error else "ok",
            *figures.values(),
            outcome.error,
            warnings,
            "" if outcome.error else _key(self._digests[index], written),
        ]


def _on_one_line(cell: object) -> object:
    return " ".join(cell.splitlines()) if isinstance(cell, str) else cell


def _key(digest: str, row: Mapping[str, str]) -> str:
    checked = [row.get(name, "") for name in (*_FIGURES, "warnings")]
    return f"{digest}-{digest_of(digest, checked)[:8]}"


def _intact_rows(path: Path) -> dict[str, Outcome]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"cannot read this file: {error.strerror}", Place(str(path))) from None
    # A kill may have cut even the header short, but then nothing follows it.
    if _KEY not in lines[0] and any(lines[1:]):
        raise InputError(
            "this file is not a sweep's table, and would be overwritten",
            Place(str(path)),
            "Move it away, or choose another name with -o.",
        )
    header, *rows = _cells(lines)
    found = {}
    for row in (dict(zip(header, cells, strict=False)) for cells in rows):
        digest = row.get(_KEY, "").partition("-")[0]
        if digest and row[_KEY] == _key(digest, row):
            figures = {name: parse(row[name]) for name, parse in _FIGURES.items() if row.get(name)}
            warnings = filter(None, row.get("warnings", "").split(_BETWEEN_WARNINGS))
            found[digest] = Outcome(figures, tuple(warnings))
    return found


def _cells(lines: Iterable[str]) -> Iterator[list[str]]:
    """Parses each line alone, so that a quote left open by a kill cannot swallow later rows."""
    for line in lines:
        try:
            yield next(csv.reader([line]))
        except csv.Error:
            yield []
