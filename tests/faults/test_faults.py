import random

import pytest

from tests.faults.injection import FAULTS
from tests.faults.trials import OPERATIONS, Scene


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.slow
def test_nothing_is_lost_when_a_step_fails(scene, name):
    outcome, steps = scene.trial(name)
    assert outcome == "done"
    seeded = random.Random(name)
    for fault in FAULTS:
        chosen = seeded.sample(range(steps), min(steps, 4))
        outcomes = {scene.trial(name, fault, at)[0] for at in chosen}
        assert ("killed" if fault == "kill" else "refused") in outcomes
