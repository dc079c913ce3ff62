"""What a result records of its inputs, so that its runs can be repeated."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy
import simpy

import hetsim
from hetsim.core.errors import Place
from hetsim.core.parameters import RuntimeParameters
from hetsim.core.platform import Device, Host
from hetsim.core.scenario import DataRules, Scenario
from hetsim.core.units import format_size


def describe(scenario: Scenario) -> dict[str, str]:
    """The inputs and versions that decide a scenario's runs, as text by label."""
    platform = scenario.platform.using(scenario.use)
    ideal = asdict(RuntimeParameters())
    parameters = {k: v for k, v in asdict(scenario.parameters()).items() if v != ideal[k]}
    preset = scenario.runtime.preset or platform.runtime.preset or "ideal"
    entries = {
        "scenario": _filed(scenario.name, scenario.place),
        "workload": _flow(scenario.workload) or scenario.graph.name,
        "platform": _filed(platform.name, platform.place),
        "platform source": platform.source,
        "devices": "; ".join(_device(device) for device in platform.devices),
        "use": _flow({k: v for k, v in asdict(scenario.use).items() if v is not None}),
        "runtime": f"{preset} {_flow(parameters)}".strip(),
        "data": _data_rules(scenario.data),
        "model_names": _flow(scenario.model_names),
        "implementations": _flow(scenario.implementations),
        "gpu_speedups": _flow(scenario.gpu_speedups),
        "speedups": _flow(scenario.speedups),
        "schedulers": ", ".join(
            f"{choice.name} {_flow(choice.options)}".strip() for choice in scenario.schedulers
        ),
        "noise": "true" if scenario.noise else "",
        "estimate_error": str(scenario.estimate_error or ""),
        "repeats": str(scenario.repeats) if scenario.repeats > 1 else "",
        "seed": str(scenario.seed),
        "versions": versions(),
    }
    return {label: text for label, text in entries.items() if text}


def versions() -> str:
    packages = ", ".join(f"{each.__name__} {each.__version__}" for each in (hetsim, simpy, numpy))
    return f"{packages}, Python {sys.version.split()[0]}"


def _filed(name: str, place: Place | None) -> str:
    return f"{name} ({place.file})" if place else name


def _device(device: Device) -> str:
    text = f"{device.name}: {device.kind}"
    if isinstance(device, Host):
        text += f", {device.workers} worker{'s' * (device.workers != 1)}"
    return text + (f", {format_size(device.memory)}" if device.memory else "")


def _data_rules(rules: DataRules) -> str:
    if rules == DataRules():
        return ""
    spans = [
        {**asdict(span.region), "first": span.first, "last": span.last} for span in rules.regions
    ]
    written = {
        "policy": rules.policy,
        "regions": [{key: value for key, value in span.items() if value} for span in spans],
        "policy of": rules.policy_of,
        "pinned of": rules.pinned_of,
    }
    return _flow({"pinned": rules.pinned} | {key: value for key, value in written.items() if value})


def _flow(value: Any) -> str:
    """In YAML's flow style; an empty mapping is no text at all."""
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{key}: {_flow(part)}" for key, part in value.items())
        return f"{{{pairs}}}" if pairs else ""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
