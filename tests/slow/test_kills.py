"""Many kills, in an order that the variable SEED decides."""

import os
import random

import pytest

from faults import survive


@pytest.mark.timeout(3600)
def test_many_kills(belljar):
    seed = int(os.environ.get("SEED", 1))
    victims = ["server", "guest"] * 5 + ["shell", "shell", "kernel"] * 10
    victims += ["browser", "browser's helper"] * 5
    survive(belljar, random.Random(seed).sample(victims, len(victims)), seed)
