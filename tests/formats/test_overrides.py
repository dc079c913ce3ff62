"""An error in a value that an override gave is blamed on the override."""

import pytest

from hetsim.cli.main import main
from tests.user_files import Folder


@pytest.mark.parametrize(
    "change",
    [
        "workload.tiles=x",
        "workload.tiles=0",
        "use.gpus=9",
        "usee.gpus=1",
        "schedulers=fastest",
        "runtime.pipeline_depth=-1",
        "platform.links.0.bandwidth=fast",
        "platform.links.*.to=nowhere",
        "platform.links.9.latency=1 us",
    ],
)
def test_a_bundled_file_is_never_blamed(change, capsys):
    assert main(["run", "cholesky", "--no-report", "--set", change]) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: --set ")
    assert change.partition("=")[0].removeprefix("platform.") + ": " in error
    assert ".yaml" not in error


def test_a_users_file_keeps_the_blame_for_its_own_values(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = Folder(tmp_path, capsys)
    assert "error: --set use.gpus: 3 GPUs" in folder.run("--set", "use.gpus=3").err
    folder.edit("scenario.yaml", "trace: graph.yaml", "app: cholesky, tiles: 0")
    error = folder.run("--set", "workload.tile=64").err
    assert "error: scenario.yaml:4 with --set workload.tile: `tiles` cannot be 0" in error
    folder.edit("scenario.yaml", "tiles: 0", "tiles: 1")
    folder.edit("scenario.yaml", "256 MiB", "lots")
    assert "error: scenario.yaml:2: `gpu_memory`" in folder.run("--set", "use.gpus=1").err
