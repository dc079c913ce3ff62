"""Two results against each other: what changed, in the inputs and in the time."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from hetsim.analysis.account import CAUSES, COPYING, Account
from hetsim.analysis.run import Run
from hetsim.core.errors import listing
from hetsim.core.units import (
    format_bandwidth,
    format_cost,
    format_energy,
    format_time,
    format_volume,
)

_MOST_ROWS = 20
_ROUNDING = 1e-9
_EXPENSES = (("energy_j", "energy", format_energy), ("cost", "cost", format_cost))


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1  # the number of leading columns that hold words


@dataclass(frozen=True)
class Difference:
    """An input by its dotted key. None stands for a key that one side leaves at its default."""

    key: str
    before: Any
    after: Any


class _Amount(NamedTuple):
    seconds: float = 0.0
    detail: str = ""


@dataclass(frozen=True)
class Shift:
    """The seconds of one cause, codelet or link on each side."""

    name: str
    before: _Amount
    after: _Amount

    @property
    def change(self) -> float:
        return self.after.seconds - self.before.seconds


@dataclass(frozen=True, eq=False)
class Pair:
    """A run of each side; of the same scheduler, where both sides have it."""

    before: Run
    after: Run

    @property
    def name(self) -> str:
        return " to ".join(dict.fromkeys((self.before.scheduler, self.after.scheduler)))

    @property
    def seconds(self) -> tuple[float, float]:
        """The makespans. A profiled program may end in a copy, so it goes by its completion."""
        if self.before.is_own_schedule or self.after.is_own_schedule:
            return self.before.completion, self.after.completion
        return self.before.makespan, self.after.makespan

    @cached_property
    def by_cause(self) -> list[Shift]:
        return self._shifts(partial(_causes, with_copies=self._has_copies))

    @cached_property
    def by_codelet(self) -> list[Shift]:
        return self._shifts(_codelets)

    @cached_property
    def by_link(self) -> list[Shift]:
        return self._shifts(_links) if self._has_copies else []

    @property
    def _has_copies(self) -> bool:
        return not (self.before.hides_copies or self.after.hides_copies)

    @property
    def differs(self) -> bool:
        return bool(_change(*self.seconds) or self.by_cause or self.by_codelet or self.by_link)

    def summary(self) -> dict[str, Any]:
        before, after = map(float, self.seconds)
        return {
            "scheduler": self.after.scheduler,
            "before_scheduler": self.before.scheduler,
            "before_s": before,
            "after_s": after,
            "before_completion_s": float(self.before.completion),
            "after_completion_s": float(self.after.completion),
            **{
                key: [
                    {"name": row.name, "before_s": row.before.seconds, "after_s": row.after.seconds}
                    for row in getattr(self, key)
                ]
                for key in ("by_cause", "by_codelet", "by_link")
            },
        }

    def _shifts(self, amounts: Callable[[Run], Mapping[str, _Amount]]) -> list[Shift]:
        """Those that differ, the largest change first."""
        before, after = amounts(self.before), amounts(self.after)
        rows = [
            Shift(name, before.get(name, _Amount()), after.get(name, _Amount()))
            for name in {**before, **after}
        ]
        least = _ROUNDING * self.before.completion
        rows = [r for r in rows if abs(r.change) > least or r.before.detail != r.after.detail]
        return sorted(rows, key=lambda row: -abs(row.change))


@dataclass(frozen=True, eq=False)
class Comparison:
    labels: tuple[str, str]
    pairs: tuple[Pair, ...]  # the one with the best run of the first side comes first
    differences: tuple[Difference, ...]

    def summary(self) -> dict[str, Any]:
        return {
            "changes": [pair.summary() for pair in self.pairs],
            "differences": [asdict(difference) for difference in self.differences],
        }

    def account_of(self, run: Run) -> Account:
        return compared_account(run)

    def sentences(self) -> tuple[str, ...]:
        changed = [pair for pair in self.pairs if pair.differs]
        keys = listing((difference.key for difference in self.differences), 4)
        if not changed:
            ending = f", although the inputs differ in {keys}." if keys else "."
            scope = " in time" * any(row[-1] != "none" for row in self._expenses())
            return (f"There is no difference{scope} between {' and '.join(self.labels)}{ending}",)
        inputs = f"The inputs differ in {keys}." if keys else ""
        most = 3 if changed[0].before.scheduler == changed[0].after.scheduler else 1
        changes = "; ".join(_outcome(pair) for pair in changed[:most])
        changes += "; the table has the rest" * (len(changed) > most)
        first = f"From {self.labels[0]} to {self.labels[1]}, {changes}."
        return tuple(filter(None, (first, inputs, _origin(changed[0]))))

    def tables(self) -> list[TextTable]:
        rows = [
            [pair.name, *map(format_time, pair.seconds), _change(*pair.seconds) or "none"]
            for pair in self.pairs
        ]
        tables = [TextTable("Changes", ["scheduler", *self.labels, "change"], rows)]
        if rows := self._expenses():
            tables.append(
                TextTable(
                    "Energy and cost", ["scheduler", "figure", *self.labels, "change"], rows, 2
                )
            )
        if self.differences:
            rows = [[d.key, _shown(d.before), _shown(d.after)] for d in self.differences]
            tables.append(_cut("Inputs that differ", ["input", *self.labels], rows, 3, most=60))
        # A lone run against several is broken down against the best of them only.
        alike = [pair for pair in self.pairs if pair.before.scheduler == pair.after.scheduler]
        return tables + [t for pair in alike or self.pairs[:1] for t in self._breakdowns(pair)]

    def _expenses(self) -> list[list[str]]:
        """A row for the energy and for the cost of each pair, where both sides have it."""
        rows = []
        for pair in self.pairs:
            for key, name, show in _EXPENSES:
                both = getattr(pair.before, key), getattr(pair.after, key)
                if None not in both:
                    change = _change(*both) if both[0] else f"+{show(both[1])}" * bool(both[1])
                    rows.append([pair.name, name, *map(show, both), change or "none"])
        return rows

    def _breakdowns(self, pair: Pair) -> Iterator[TextTable]:
        for what, heading, shifts in (
            ("where the time to completion went", "cause", pair.by_cause),
            ("kernels, added up over the workers", "codelet", pair.by_codelet),
            ("copies, added up on each link", "link", pair.by_link),
        ):
            if shifts:
                rows = [
                    [s.name, _cell(s.before), _cell(s.after), _signed(s.change)] for s in shifts
                ]
                yield _cut(f"{pair.name}: {what}", [heading, *self.labels, "change"], rows, 1)


def paired(before: Sequence[Run], after: Sequence[Run]) -> tuple[Pair, ...]:
    """Each scheduler goes with itself.

    Where the sides share none, a lone run goes with each run of the other side, and otherwise
    the best goes with the best.
    """
    before, after = (sorted(runs, key=lambda run: run.completion) for runs in (before, after))
    pairs = [Pair(one, other) for one in before for other in after]
    alike = [p for p in pairs if p.before.scheduler.casefold() == p.after.scheduler.casefold()]
    return tuple(alike or (pairs if 1 in (len(before), len(after)) else pairs[:1]))


def compared_account(run: Run) -> Account:
    """The scheduler's part is left out: as an estimate, it would blur what the two runs show."""
    return run.account_with(scheduler=0.0)


def _causes(run: Run, *, with_copies: bool) -> dict[str, _Amount]:
    found: dict[str, _Amount] = {}
    for part in compared_account(run).parts:
        is_merged = not with_copies and part.cause in (*COPYING, "overhead")
        label = "copies and overhead" if is_merged else part.label
        found[label] = _Amount(found.get(label, _Amount()).seconds + part.seconds)
    return found


def _codelets(run: Run) -> dict[str, _Amount]:
    found: dict[str, tuple[int, float]] = {}
    for row in run.profile:
        if row.event.startswith("kernel"):
            name = row.codelet + row.event.removeprefix("kernel")
            count, seconds = found.get(name, (0, 0.0))
            found[name] = count + row.count, seconds + row.total
    return {
        name: _Amount(seconds, f"{count:,} task{'s' * (count != 1)}")
        for name, (count, seconds) in found.items()
    }


def _links(run: Run) -> dict[str, _Amount]:
    return {
        row.name: _Amount(row.seconds, format_volume(row.size)) for row in run.transfers.by_link
    }


def _outcome(pair: Pair) -> str:
    before, after = pair.seconds
    who, first, second = pair.after.scheduler, "", ""
    if pair.before.is_own_schedule and pair.after.is_own_schedule:
        who = "the program"
    elif pair.before.scheduler != who:
        who, first, second = "the time", _under(pair.before), _under(pair.after)
    if change := _change(before, after):
        times = f"{format_time(before)}{first} to {format_time(after)}{second}"
        return f"{who} goes from {times} ({change})"
    text = f"{who} stays at {format_time(before)}{second}"
    before, after = pair.before.completion, pair.after.completion
    if _change(before, after):
        text += f", but its completion goes from {format_time(before)} to {format_time(after)}"
    return text


def _under(run: Run) -> str:
    return " as recorded" if run.scheduler == "recorded" else f" under {run.scheduler}"


def _origin(pair: Pair) -> str:
    """Names what moved most in the direction of the change, and what offsets much of that."""
    before, after = pair.seconds
    if not _change(before, after):
        before, after = pair.before.completion, pair.after.completion
    sign = 1 if after >= before else -1
    along, against = (_largest(pair.by_cause, direction) for direction in (sign, -sign))
    if along is None:
        return ""
    lead = "The" if pair.after.is_own_schedule else f"{_under(pair.after).strip()}, the"
    text = f"{lead[0].upper()}{lead[1:]} largest {_moved(pair, along)}"
    if against and abs(against.change) >= abs(along.change) / 2:
        text += f", and the largest {_moved(pair, against)}"
    return text + "."


def _largest(shifts: Sequence[Shift], sign: int) -> Shift | None:
    """`shifts` has the largest change first."""
    return next((shift for shift in shifts if sign * shift.change > 0), None)


def _moved(pair: Pair, cause: Shift) -> str:
    sign = 1 if cause.change > 0 else -1
    text = f"{'loss' if sign > 0 else 'gain'} is in {cause.name} ({_signed(cause.change)})"
    device = next((d for d in ("gpu", "cpu") if CAUSES[d].label == cause.name), "")
    if device:
        rows = [row for row in pair.by_codelet if row.name.endswith(device)]
    else:
        rows = pair.by_link if cause.name in (CAUSES[c].label for c in COPYING) else []
    row = _largest(rows, sign)
    return f"{text}, led by {row.name}" if row else text


def _change(before: float, after: float) -> str:
    """Empty where there is none."""
    if abs(after - before) <= _ROUNDING * before:
        return ""
    if not before:
        return _signed(after)
    change = after / before - 1
    return f"{change:+.1%}" if abs(change) >= 0.0005 else f"{100 * change:+.1g}%"


def _signed(seconds: float) -> str:
    return "-+"[seconds >= 0] + format_time(abs(seconds))


def _cell(amount: _Amount) -> str:
    return format_time(amount.seconds) + (f" ({amount.detail})" if amount.detail else "")


def _shown(value: Any) -> str:
    """A bandwidth that was measured is recorded to its last digit, which nobody wants to read."""
    if exact := re.fullmatch(r"(\d+\.?\d*) B/s", str(value)):
        return format_bandwidth(float(exact[1]), 6)
    if value is None:
        return "(not set)"
    return str(value).lower() if type(value) is bool else str(value)


def _cut(
    title: str, header: list[str], rows: list[list[str]], names: int, most: int = _MOST_ROWS
) -> TextTable:
    note = f" (the first {most} of {len(rows):,})" if len(rows) > most else ""
    return TextTable(title + note, header, rows[:most], names)
