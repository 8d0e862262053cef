#!/bin/sh
# Brings the pins in line with pyproject.toml. With --upgrade, also moves every pin to its newest version.
# Needs uv, which scripts/test.sh installs in .venv.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:$PWD/.venv/bin
compile() { uv pip compile --quiet --no-header --no-annotate pyproject.toml "$@" >/dev/null; }

# What goes into the PEX.
compile "$@" --python-version 3.12 --python-platform x86_64-manylinux_2_28 -o requirements.txt
# What builds and tests it.
compile "$@" --python-version 3.11 --universal --extra dev --constraint requirements.txt -o constraints.txt
# What goes into the conda env, and what mini-swe-agent runs on.
[ "${1:-}" != --upgrade ] || python scripts/pin_conda.py
[ "${1:-}" != --upgrade ] || python scripts/pin_mini.py
