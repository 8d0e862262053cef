#!/bin/sh
# Sets everything up, then runs the linters and the tests.
#   scripts/test.sh                       every guard of the reward, and one real path through each part
#   scripts/test.sh --release             also the soaks, the whole corpus, outside programs, rootless engines and cgroup v2
#   scripts/test.sh --fast                only the tests that need no container and build nothing large
#   scripts/test.sh [TIER] ARGS           ARGS go to pytest
set -eu
cd "$(dirname "$0")/.."
. scripts/setup.sh

# The Debian packages that the marked tests need.
PACKAGES="
busybox-static
chromium
debootstrap
docker-registry
git
iproute2
iptables
musl
redis-tools
"

use_venv dev
unset PYTHONDONTWRITEBYTECODE # Tests start hundreds of Pythons.
ruff check
ruff format --check
lint-imports

# A test in containers waits for about a third of its time, so there are more workers than two cores.
tier=usual workers=4 marks='not release'
case ${1:-} in
--fast) tier=fast workers=2 marks='not release and not container and not slow' && shift ;;
--release) tier=release marks= && shift ;;
esac

if [ $tier != fast ]; then
    need_packages $PACKAGES
    command -v javac >/dev/null || need_packages default-jdk-headless
    command -v npm >/dev/null || need_packages npm
    engine_answers || command -v dockerd >/dev/null || need_packages docker.io
    if ! engine_answers && can_start_engine; then start_engine; fi
fi
if [ $tier = release ]; then
    export CONFUCIUS_ALL_TASKS=1
    command -v mvn >/dev/null || need_packages maven
fi

# From cold, mypy has a core to itself while the tests wait for their first images.
mypy >.venv/mypy.log 2>&1 &
typing=$! status=0
pytest -n $workers --dist worksteal --durations 15 -r fEs -m "$marks" "$@" || status=$?
wait $typing || status=$?
cat .venv/mypy.log
[ $tier != release ] || [ $# -gt 0 ] || scripts/test_rootless.sh || status=$?
[ $tier != release ] || [ $# -gt 0 ] || scripts/test_cgroup2.sh || status=$?
exit $status
