"""python -m benchmarks [NAME]...: run every benchmark, or those named, and print Markdown."""

import importlib
import os
import sys

import tests.conftest  # noqa: F401  (turns telemetry off)

NAMES = (
    "start",
    "history",
    "engines",
    "steps",
    "gateway",
    "shell",
    "throughput",
    "harbor",
    "programs",
    "grading",
    "patch",
    "search",
    "viewer",
    "report",
    "cost",
    "growth",
    "datasets",
    "pool",
)


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"No benchmark is called {unknown.pop()!r}. Choose from: {', '.join(NAMES)}.")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    print("| Measure | Confucius | Compared with | Ratio |\n|---|---|---|---|")
    for name in names or NAMES:
        for row in importlib.import_module(f"benchmarks.{name}").measure():
            print(row, flush=True)


main(sys.argv[1:])
