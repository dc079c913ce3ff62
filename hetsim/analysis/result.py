"""What a study gives back: the runs of one scenario, and what is said about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hetsim.analysis.headline import Headline, headline
from hetsim.analysis.run import Interval, Run, WhatIf
from hetsim.analysis.tables import Table, run_table
from hetsim.core.errors import suggest
from hetsim.core.platform import Link

__all__ = ["Interval", "Result", "Run", "WhatIf"]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The runs of one scenario, in the order of its schedulers."""

    name: str
    runs: tuple[Run, ...]
    what_ifs: tuple[WhatIf, ...] = ()  # for the best run, most time saved first
    warnings: tuple[str, ...] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)  # and versions, to repeat the runs
    links: tuple[Link, ...] = ()  # the platform's, between the memories and switches in use

    def __repr__(self) -> str:
        return f"<Result {self.name}: {', '.join(run.scheduler for run in self.runs)}>"

    def __getitem__(self, scheduler: str) -> Run:
        for run in self.runs:
            if run.scheduler.casefold() == scheduler.casefold():
                return run
        choices = suggest(scheduler, (run.scheduler for run in self.runs))
        raise KeyError(f"no run is called '{scheduler}'. {choices}")

    @property
    def best(self) -> Run:
        """The run whose results are back in host memory first."""
        return min(self.runs, key=lambda run: run.completion)

    @cached_property
    def headline(self) -> Headline:
        return headline(self.runs, self.what_ifs)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"format": 1, "runs": [run.summary() for run in self.runs]}

    def table(self) -> Table:
        """A row per run, as columns: `pandas.DataFrame(result.table())`."""
        return run_table([run.summary() for run in self.runs])
