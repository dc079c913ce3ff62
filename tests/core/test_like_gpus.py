import warnings

import pytest

from hetsim.core.like_gpus import warn_of_unlike_models
from hetsim.core.models import Measurement, Model, ModelSet
from hetsim.core.platform import Gpu


@pytest.mark.parametrize(
    ("kinds", "means", "words"),
    [
        ("aaaa", [1, 200, 210, 190], "gpu0 is 200 times as fast as the others"),
        ("aaa", [2, 2, 40], "gpu2 is 20 times as slow as the others"),
        ("aab", [10, 1, 900], "gpu0 is 10 times as slow as the other "),
        ("aaaa", [1, 2, 3, 2], None),
        ("ab", [1, 200], None),
    ],
)
def test_only_like_gpus_that_are_far_apart_get_a_warning(kinds, means, words):
    gpus = [Gpu(name=f"gpu{n}", kind=kind, memory=0) for n, kind in enumerate(kinds)]
    models = ModelSet(
        Model(codelet="mm", device=gpu.name, history=(Measurement(size=1000, mean=mean),))
        for gpu, mean in zip(gpus, means, strict=True)
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_unlike_models(gpus, models, ["mm"])
        warn_of_unlike_models(gpus, models, ["another"])
    assert [words in str(each.message) for each in caught] == ([True] if words else [])
