"""A plugin for pytest that prints each failure as it happens, so that a run that is cut short does not lose it."""

import os
from typing import Any


def pytest_runtest_logreport(report: Any) -> None:
    # A parallel worker also hands its reports to the main process.
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\n{report.longreprtext}", flush=True)
