from collections import Counter

import pytest

_PROPERTY = "faults"


@pytest.fixture
def counts(request):
    """What a test did and saw, for the summary at the end of the run."""
    counter = Counter()
    yield counter
    request.node.user_properties.append((_PROPERTY, dict(counter)))


def pytest_terminal_summary(terminalreporter):
    totals = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if getattr(report, "when", None) == "teardown":
                totals.update(dict(report.user_properties).get(_PROPERTY, {}))
    if totals:
        terminalreporter.section("faults")
        for name, count in sorted(totals.items()):
            terminalreporter.line(f"{count:>7,}  {name}")
