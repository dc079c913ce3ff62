"""The electric power that a device draws."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Power:
    """Watts. A GPU draws `busy` while a kernel runs, and a host when all its cores work."""

    idle: float
    busy: float
    measured_on: str = ""  # the kind of GPU that a calibration measured; empty if it is stated

    @property
    def basis(self) -> str:
        return "measured" if self.measured_on else "stated"
