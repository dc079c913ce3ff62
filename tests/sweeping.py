"""Files and helpers that the tests of sweeps share."""

import csv

PLATFORM = """
cpus: [{name: host, kind: core, workers: 2}]
gpus: [{name: gpu0, kind: card, memory: 1 GB}, {name: gpu1, kind: card, memory: 1 GB}]
links:
  - {from: host, to: gpu0, bandwidth: 1 GB/s}
  - {from: host, to: gpu1, bandwidth: 1 GB/s}
models: models/machine.yaml
"""
MODELS = """
models:
  - {codelet: work, device: cpu, history: [{size: 10 MB, mean: 90 ms, deviation: 9 ms}]}
  - {codelet: work, device: gpu, history: [{size: 10 MB, mean: 10 ms, deviation: 2 ms}]}
"""
GRAPH = """
data:
  d$i: {size: 10 MB, loop: {i: COUNT}}
tasks:
  - loop: {step: 2, i: COUNT}
    tasks: [{codelet: work, reads: [d$i], writes: [d$i]}]
"""
SCHEDULER = '''
import os
import time
from pathlib import Path

from hetsim.schedulers.eager import Eager


class Mine(Eager):
    pass


class Raises(Eager):
    def push(self, job):
        raise ValueError("=no")


class Dies(Eager):
    def push(self, job):
        print("last words")
        os._exit(7)


class Hangs(Eager):
    def push(self, job):
        time.sleep(600)


class Gated(Eager):
    """With seed 3, it says which process it is in and waits, for as long as the gate exists."""

    def __init__(self, context, gate):
        super().__init__(context)
        while context.seed == 3 and Path(gate).exists():
            Path(f"{gate}-{os.getpid()}-{os.getppid()}").touch()
            time.sleep(0.05)
'''


def write_inputs(folder, scenario):
    files = {
        "machine.yaml": PLATFORM,
        "models/machine.yaml": MODELS,
        "graphs/one.yaml": GRAPH.replace("COUNT", "1"),
        "graphs/six.yaml": GRAPH.replace("COUNT", "6"),
        "graphs/README.md": "Not a graph.",
        "mine.py": SCHEDULER,
        "study.yaml": f"platform: machine.yaml\nworkload: {{trace: graphs/one.yaml}}\n{scenario}",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
