"""A change to a scenario that a what-if can try."""

from collections.abc import Callable
from dataclasses import dataclass

from hetsim.core.scenario import Scenario


@dataclass(frozen=True)
class Change:
    kind: str  # changes of one kind are alternatives, except for those of different codelets
    id: str  # its stable name in the JSON
    description: str
    apply: Callable[[Scenario], Scenario]  # also to a scenario that other changes have changed
    assumes: str = ""
    how: str = ""
