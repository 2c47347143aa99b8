import subprocess
import sys

import numpy as np
from PIL import Image

from tests.examples.cards import PROJECT


def test_the_loop_runs_as_the_manual_shows(tmp_path):
    command = [sys.executable, PROJECT / "examples/llnet_loop.py", "loop"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ran.stdout in (PROJECT / "docs/score-results.md").read_text()
    original, dark, enhanced = (
        np.asarray(Image.open(tmp_path / "loop" / folder / "town.png"), float)
        for folder in ("pictures", "dark", "enhanced")
    )
    assert np.abs(enhanced - original).mean() < np.abs(dark - original).mean() / 4
