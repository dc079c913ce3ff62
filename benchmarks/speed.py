"""Whole-process CPU time of `hetsim run` beside that of StarPU's SimGrid mode.

python benchmarks/speed.py ../shared/starpu/sampling [--peer .../cholesky_implicit] [--tiles N]...

It times each `--hetsim` command given, by default the one on the PATH. Without the peer, it gives
CPU seconds, and how many times as fast as the last command each of the others is.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SCHEDULERS = ("eager", "dmda", "dmdas", "lws")
TILE = 960


def timed(command: list[str], environment: dict[str, str] | None = None) -> tuple[float, str]:
    """CPU seconds and standard output."""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, output


def run_hetsim(command: str, folder: Path, tiles: int, scheduler: str) -> tuple[float, int, float]:
    """CPU seconds, tasks and the makespan."""
    graded = scheduler in ("dmdas", "lws")  # as StarPU's example sets its priorities
    scenario = {
        "platform": "mirage.yaml",
        "runtime": "starpu-simgrid",
        "workload": {"app": "cholesky", "tiles": tiles, "tile": TILE, "priorities": graded},
        "schedulers": [scheduler],
    }
    path = folder / "scenario.json"
    path.write_text(json.dumps(scenario))
    seconds, output = timed([command, "run", str(path), "--json", "--no-report"])
    run = json.loads(output)["runs"][0]
    return seconds, run["tasks"], run["makespan_s"]


def run_peer(peer: Path, sampling: Path, tiles: int, scheduler: str) -> tuple[float, float]:
    """CPU seconds and the makespan."""
    environment = os.environ | {
        "STARPU_HOSTNAME": "mirage",
        "STARPU_SCHED": scheduler,
        "STARPU_PERF_MODEL_DIR": str(sampling),
        "STARPU_CALIBRATE": "0",
    }
    command = [str(peer), "-size", str(TILE * tiles), "-nblocks", str(tiles)]
    seconds, output = timed(command, environment)
    return seconds, float(output.splitlines()[-1].split()[1]) / 1e3


def compare(
    arguments: argparse.Namespace, commands: list[str], folder: Path, tiles: int, scheduler: str
) -> list[str]:
    """The programs take turns, and each one's fastest run counts."""
    rounds, peers = [], []
    for _ in range(arguments.repeats):
        rounds.append([run_hetsim(command, folder, tiles, scheduler) for command in commands])
        if arguments.peer:
            peers.append(run_peer(arguments.peer, folder / "sampling", tiles, scheduler))
    runs = [min(each) for each in zip(*rounds, strict=True)]
    if not peers:
        return [f"{seconds:.2f} s, {runs[-1][0] / seconds:.1f}×" for seconds, _, _ in runs]
    peer, makespan = min(peers)
    cells = [f"{seconds:.2f} s, {peer / seconds:.1f}×" for seconds, _, _ in runs]
    return [*cells, f"{peer:.1f} s", f"{runs[0][2] / makespan - 1:+.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampling", type=Path, help="StarPU's sample calibrations")
    parser.add_argument("--peer", type=Path, help="cholesky_implicit, built with SimGrid")
    parser.add_argument("--tiles", type=int, action="append")
    parser.add_argument("--scheduler", choices=SCHEDULERS, action="append")
    parser.add_argument("--hetsim", action="append", help="a hetsim command to time")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    commands = arguments.hetsim or ["hetsim"]
    heads = [timed([command, "--version"])[1].strip() for command in commands]
    heads += ["peer", "makespan error"] if arguments.peer else []
    print(f"| tiles | scheduler | {' | '.join(heads)} |\n{'|---' * (2 + len(heads))}|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sampling = folder / "sampling"  # a copy, since the peer wants to write there
        shutil.copytree(arguments.sampling, sampling, copy_function=shutil.copyfile)
        platform = str(folder / "mirage.yaml")
        timed([commands[0], "import", "starpu", str(sampling), "--host", "mirage", "-o", platform])
        for tiles in arguments.tiles or (60, 100):
            for scheduler in arguments.scheduler or SCHEDULERS:
                cells = compare(arguments, commands, folder, tiles, scheduler)
                print(f"| {tiles} | {scheduler} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
