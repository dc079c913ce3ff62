"""Errors and warnings, worded for the person who has to act on them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Where a user wrote something. Line 0 stands for the file as a whole."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class HetsimError(Exception):
    """Any failure that hetsim can explain."""


class InputError(HetsimError):
    """Something that the user gave is wrong: what, where, and what would be right."""

    def __init__(self, problem: str, place: Place | None = None, fix: str = "") -> None:
        super().__init__(problem, place, fix)
        self.problem = problem
        self.place = place
        self.fix = fix

    def at(self, place: Place | None) -> "InputError":
        """This error, placed by a caller that knows the file, unless it has a place already."""
        return InputError(self.problem, self.place or place, self.fix)

    def __str__(self) -> str:
        text = f"{self.place}: {self.problem}" if self.place else self.problem
        return f"{text}\n  {self.fix}" if self.fix else text


class RunError(HetsimError):
    """A run could not finish: a deadlock, or a scheduler or codelet that failed."""


class PolicyError(RunError):
    """A scheduler has broken a rule of one of its hooks."""

    def __init__(self, hook: str, problem: str) -> None:
        super().__init__(hook, problem)
        self.hook = hook
        self.problem = problem

    def __str__(self) -> str:
        return self.problem


class HetsimWarning(UserWarning):
    """The result stands, but rests on something that the user should know about."""


def warn(message: str) -> None:
    warnings.warn(message, HetsimWarning, stacklevel=2)


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, and the choices."""
    from difflib import get_close_matches

    names = list(known)
    if not names:
        return "None is defined."
    by_folded = {name.casefold(): name for name in names}
    close = get_close_matches(word.casefold(), by_folded, n=1)
    guess = f"Did you mean '{by_folded[close[0]]}'? " if close else ""
    return f"{guess}Choose from: {listing(names, 24)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names joined by commas, cut short so that a message stays readable."""
    everything = list(names)
    rest = len(everything) - most
    return ", ".join(everything[:most]) + (f" and {rest} more" if rest > 0 else "")
