#!/bin/bash
# Runs each scenario in an empty folder and compares what is left. As in automake, 77 skips.
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/bin:$PATH
bad=0
for scenario in "$root"/scenarios/*/; do
    name=$(basename "$scenario")
    work=$(mktemp -d)
    (cd "$work" && sh -e "$scenario/steps")
    status=$?
    if ((status == 77)); then
        echo "SKIP $name"
    elif ((status == 0)) && (cd "$work" && grep -H '' -- *) | diff "$scenario/left" -; then
        echo "PASS $name"
    else
        echo "FAIL $name"
        bad=1
    fi
    rm -r "$work"
done
exit $bad
