"""Putting results into results.json and the manual."""

from __future__ import annotations

import json
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import chart
from benchmarks.processes import CORES, HERE
from benchmarks.results import Row, table

RESULTS = HERE / "results.json"
DOCS = HERE.parent / "docs"
_LIBRARIES = (
    *("tensordb-cli", "numpy", "protobuf", "lmdb", "pillow", "zlib-ng", "click", "pyarrow"),
    "xxhash",
    *("mindspore", "opencv-python-headless", "scikit-image", "h5py", "array-record", "torch"),
)
_SEPARATE_LIBRARIES = ("pylance", "mosaicml-streaming", "litdata")
_MEASURED = (
    *("job", "size", "against", "baseline"),
    *("seconds", "other_seconds", "peak_mb", "other_peak_mb"),
)


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "system": platform.system(),
        "python": platform.python_version(),
        "libraries": _versions(_LIBRARIES, sys.path),
    }


def _versions(names: Sequence[str], folders: Sequence[object]) -> dict[str, str]:
    path = [str(folder) for folder in folders]
    found = {name: next(iter(metadata.distributions(name=name, path=path)), None) for name in names}
    return {name: distribution.version for name, distribution in found.items() if distribution}


def describe(host: Mapping[str, Any]) -> str:
    return "Measured on {cpu}, {cores} cores, {system}, Python {python}.".format_map(host)


def replace_section(page: Path, marker: str, text: str) -> None:
    """Rewrite what lies between a page's two markers. A page without them gets them at its end."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(opening)
    after = rest.partition(closing)[2] if closing in rest else rest or "\n"
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", "utf-8")


def publish(fresh: Mapping[str, Sequence[Row]], order: Sequence[str], peers: Path) -> None:
    """Each benchmark that ran replaces its own rows; the other rows stay."""
    host = machine()
    host["libraries"] |= _versions(_SEPARATE_LIBRARIES, list(peers.glob("lib/*/site-packages")))
    merged = {**_stored(host), **fresh}
    results = {name: merged[name] for name in order if name in merged}
    plain = {name: [_plain(row) for row in rows] for name, rows in results.items()}
    RESULTS.write_text(json.dumps({"machine": host, "benchmarks": plain}, indent=1) + "\n")
    rows = [row for group in results.values() for row in group]
    versions = ", ".join(f"{name} {version}" for name, version in host["libraries"].items())
    text = f"{table(rows)}\n\n{describe(host)} Libraries: {versions}."
    replace_section(DOCS / "performance.md", "results", text)
    chart.draw(rows, DOCS / "images" / "performance.png")


def _plain(row: Row) -> dict[str, Any]:
    """What was measured, and the ratios that follow from it. Targets are not published."""
    speedup = {"median": row.speedup, "min": min(row.speedups), "max": max(row.speedups)}
    return {**{name: getattr(row, name) for name in _MEASURED}, "speedup": speedup}


def _stored(host: Mapping[str, Any]) -> dict[str, list[Row]]:
    """The published rows, unless they come from other hardware: one table has one machine."""
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else None
    if not stored or any(stored["machine"][key] != host[key] for key in ("cpu", "cores")):
        return {}
    return {
        name: [Row(**{field: row[field] for field in _MEASURED}) for row in rows]
        for name, rows in stored["benchmarks"].items()
    }
