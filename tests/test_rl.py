"""The Gymnasium environment, and the example that learns a policy."""

import runpy
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import hetsim
from hetsim.rl import SchedulingEnv
from tests.small_cases import graph_of

PLATFORM = {
    "cpus": [{"name": "host", "workers": 1}],
    "gpus": [{"name": "gpu0", "memory": "10 MB"}],
    "links": [{"from": "host", "to": "gpu0", "bandwidth": "1 GB/s"}],
}


def layers(seed):
    workload = {"app": "random", "layers": 3, "width": 5, "size": "1 MB", "seed": seed}
    return {"platform": PLATFORM, "workload": workload, "noise": 0.2}


def rewards(env, seed, act):
    observation, _ = env.reset(seed=seed)
    found, ended = [], False
    while not ended:
        assert observation in env.observation_space
        observation, reward, ended, _, info = env.step(act(observation))
        assert not info["masked"]
        found.append(reward)
    return found


@pytest.mark.parametrize(
    "scenario", [layers(0), [layers(0), layers(1)], lambda rng: layers(rng.integers(99))]
)
def test_gymnasiums_own_checker_has_nothing_to_say(scenario):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make("hetsim/Scheduling-v0", scenario=scenario, window=3).unwrapped)


def test_seeds_repeat_and_rewards_add_up_to_the_makespan():
    env = SchedulingEnv([layers(0), layers(1)], window=2)

    def at_random(seed):
        env.action_space.seed(0)
        return rewards(env, seed, lambda seen: env.action_space.sample(seen["action_mask"]))

    assert at_random(1) == at_random(1) != at_random(2)
    total = sum(at_random(3))
    assert -total * env.time_scale == pytest.approx(env.episode.result.best.makespan)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_an_observation_by_hand():
    graph = graph_of(
        {"a": 2, "b": 1},
        ("first", "a", "b", {"cpu": 6, "gpu": 1}),
        ("aside", "", "", {"cpu": 2, "gpu": 4}),
        ("last", "b", "", {"gpu": 3}),
    )
    env = SchedulingEnv({"platform": PLATFORM, "workload": graph}, window=3)
    seen, _ = env.reset(seed=0)
    # The GPU is asked. At their fastest the tasks take 2 ms on average, and the longest path 4.
    first = [1 / 3, 0, 2 / 4, 3 / (3 + 6), 1, 0, 1 / 2]
    aside = [4 / 6, 1 / 2, 0, 4 / (4 + 2), 2 / 4, 0, 0]
    assert seen["tasks"] == pytest.approx(np.array([first, aside, [0] * 7]))
    assert seen["worker"] == pytest.approx([1, 0, 0, 1, 1 / 2, 0])
    assert list(seen["action_mask"]) == [1, 1, 0, 1]
    assert env.time_scale == pytest.approx(4e-3)
    with pytest.raises(hetsim.InputError, match="no action 4"):
        env.step(4)
    assert env.step(2)[-1]["masked"]


def test_an_agent_that_always_waits_still_finishes():
    env = SchedulingEnv(layers(0))
    assert sum(rewards(env, 0, lambda seen: np.flatnonzero(seen["action_mask"])[-1])) < -1


def test_the_example_learns_to_beat_eager_on_unseen_graphs():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "learn_a_policy.py"))
    weights = example["learn"](2, np.random.default_rng(0))
    assert np.log(example["compare"](weights, 5)["eager"]).mean() < np.log(0.8)


def test_a_cluster_with_owners_can_be_learned_on():
    workload = {"app": "cholesky", "tiles": 3, "tile": 1024, "grid": {"rows": 2, "columns": 1}}
    env = SchedulingEnv({"platform": "h100-cluster", "workload": workload}, {"platform.nodes": 2})
    total = sum(rewards(env, 0, lambda seen: 0))
    assert -total * env.time_scale == pytest.approx(env.episode.result.best.makespan)
