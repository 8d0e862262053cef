#!/bin/sh
# Lets the agent fix a small example task in a sealed container, grades its patch, and shows the reward.
# Usage: scripts/demo.sh [RUN]    (the folder for the run; by default a new one in the cache)
set -eu
case ${1:-/} in /*) ;; *) set -- "$PWD/$1" ;; esac
cd "$(dirname "$0")/.."
. scripts/setup.sh

use_venv host
exec python -m scripts.demo "$@"
