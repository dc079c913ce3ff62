"""Learns a scheduling policy with NumPy alone, and tries it on graphs that it has not seen.

    python examples/learn_a_policy.py

The policy scores each ready task by a weighted sum of four features, and leaves the worker idle
if no score is above a threshold. The cross-entropy method finds the weights and the threshold.
"""

import argparse
import time

import numpy as np

import hetsim

PLATFORM = {
    "cpus": [{"name": "host", "workers": 4}],
    "gpus": [{"name": "gpu0", "memory": "16 GiB"}],
    "links": [{"from": "host", "to": "gpu0", "bandwidth": "12 GB/s"}],
}
FEATURES = ("bias", "slowdown here", "path to the end", "transfer", "ready tasks")
POPULATION, ELITE, GRAPHS_A_GENERATION = 16, 4, 3
FIRST_UNSEEN_SEED = 1_000_000


def scenario(seed: int, layers: int = 5, width: int = 8) -> dict:
    workload = {"app": "random", "layers": layers, "width": width, "cpu_time": "6 ms"}
    return {"platform": PLATFORM, "workload": workload | {"spread": 0.8, "seed": seed}}


def paths_to_the_end(context: hetsim.SchedulerContext) -> dict[hetsim.Task, float]:
    """For each task, the longest way from its start to the end, as a share of the longest."""
    path: dict[hetsim.Task, float] = {}
    for task in reversed(context.tasks()):
        rest = max((path[later] for later in task.successors), default=0.0)
        path[task] = min(map(task.predicted_time, context.workers)) + rest
    longest = max(path.values())
    return {task: length / longest for task, length in path.items()}


def features(decision: hetsim.Decision, task: hetsim.Task, path: float) -> list[float]:
    context, here = decision.context, task.predicted_time(decision.worker)
    fastest = min(map(task.predicted_time, context.workers))
    transfer = context.predicted_transfer(task, decision.worker)
    crowding = len(decision.tasks) / len(context.workers)
    return [1.0, np.log(here / fastest), path, transfer / (transfer + here), crowding]


def makespan(weights: np.ndarray, problem: dict) -> float:
    episode = hetsim.start(problem)
    path = paths_to_the_end(episode.decision.context)
    while (decision := episode.decision) is not None:
        scores = np.array([features(decision, t, path[t]) for t in decision.tasks]) @ weights
        is_worth_it = scores.max() > 0 or decision.must_choose
        episode.choose(decision.tasks[scores.argmax()] if is_worth_it else None)
    return episode.result.best.makespan


def learn(generations: int, random: np.random.Generator) -> np.ndarray:
    mean, spread = np.zeros(len(FEATURES)), np.ones(len(FEATURES))
    for generation in range(generations):
        seeds = random.integers(FIRST_UNSEEN_SEED, size=GRAPHS_A_GENERATION)
        candidates = random.normal(mean, spread, (POPULATION, len(FEATURES)))
        times = np.array([[makespan(w, scenario(seed)) for seed in seeds] for w in candidates])
        losses = np.log(times).mean(axis=1)
        elite = candidates[np.argsort(losses)[:ELITE]]
        # A little spread is kept, since four samples would soon agree by chance.
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.1
        print(f"generation {generation}: mean makespan {np.exp(losses.mean()) * 1e3:.1f} ms")
    return mean


def compare(weights: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """The learned makespans over each scheduler's, on new graphs of another shape."""
    ratios: dict[str, list[float]] = {"eager": [], "dmdas": [], "heft": []}
    for seed in range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + count):
        problem = scenario(seed, layers=8, width=10)
        learned = makespan(weights, problem)
        for run in hetsim.run(problem, {"schedulers": list(ratios)}).runs:
            ratios[run.scheduler].append(learned / run.makespan)
    return {name: np.array(values) for name, values in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--graphs", type=int, default=30, help="how many unseen graphs to try")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    weights = learn(arguments.generations, np.random.default_rng(arguments.seed))
    print(
        ", ".join(f"{name} {weight:+.2f}" for name, weight in zip(FEATURES, weights, strict=True))
    )
    for name, ratios in compare(weights, arguments.graphs).items():
        logs = np.log(ratios)
        margin = 2 * logs.std(ddof=1) / np.sqrt(len(logs))  # about 95%
        ratio, low, high = np.exp(logs.mean() + np.array([0, -margin, margin]))
        print(
            f"learned / {name}: {ratio:.2f} ({low:.2f} to {high:.2f}); "
            f"faster on {(ratios < 1).sum()} of {len(ratios)} unseen graphs"
        )
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
