"""The fuzz targets' seeds, and the inputs that once made one fail."""

import pytest

from fuzz.harness import LOW_LIMITS
from fuzz.mutation import mutate
from fuzz.targets import TARGETS
from tests.support import ROOT

FINDINGS = sorted((ROOT / "tests" / "fixtures" / "fuzz").glob("*/*"))


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for variable, value in LOW_LIMITS.items():
        monkeypatch.setenv(variable, value)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_mutations_of_them(name):
    target = TARGETS[name]
    for number, seed in enumerate(target.seeds()):
        target(seed)
        target(mutate(seed, number, lambda piece: piece[:-1]))
    target(b"")


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_finding_stays_fixed(path):
    TARGETS[path.parent.name](path.read_bytes())
