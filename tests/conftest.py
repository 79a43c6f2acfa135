from collections import Counter

import pytest
from hypothesis import settings

from iron.device.tiles import NPU1, NPU2

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("thorough", deadline=None, database=None, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(params=[NPU1, NPU2], ids=lambda generation: generation.name)
def generation(request):
    return request.param


def pytest_terminal_summary(terminalreporter):
    """Say how many tests were skipped for each reason, so that an absent outside judge is seen."""
    reasons = Counter()
    for report in terminalreporter.stats.get("skipped", []):
        _, _, reason = report.longrepr
        reasons[reason.removeprefix("Skipped: ")] += 1
    if reasons:
        terminalreporter.section("skipped, by reason")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")
