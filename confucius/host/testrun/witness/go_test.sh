#!/bin/sh
# `go test` starts each package's test program through this, which records each test's outcome.
GOFLAGS=${GOFLAGS% -exec=*}
[ -n "$GOFLAGS" ] || unset GOFLAGS
folder=${0%/*}
case $1 in *.test) ;; *) exec "$@" ;; esac
case " $* " in *" -test.v"*) ;; *) program=$1; shift; set -- "$program" -test.v=true "$@" ;; esac
package=${PWD#"$(cat "$folder/repo")"}
package=.$package
output=$folder/output.$$
"$@" >"$output" 2>&1
status=$?
cat "$output"
{
    for file in *_test.go; do path=$package/$file; printf 'collected\t%s\n' "${path#./}"; done
    sed -n 's/^func \(Test[A-Za-z0-9_]*\)(.*testing\.T).*/\1 ABSENT/p' ./*_test.go | cat - "$output" | tr -d '\026' |
        sed -n 's/^ *--- PASS: \([^ ]*\) .*/\1 PASSED/; s/^ *--- FAIL: \([^ ]*\) .*/\1 FAILED/
            s/^ *--- SKIP: \([^ ]*\) .*/\1 SKIPPED/; /^[^ ]* \(ABSENT\|PASSED\|FAILED\|SKIPPED\)$/p' |
        while read -r name outcome; do printf 'test\t%s::%s\t%s\n' "$package" "$name" "$outcome"; done
} >"$output.record" 2>/dev/null
cat "$output.record" >>"$folder/record" || true >"$folder/short"
rm -f "$output" "$output.record"
exit "$status"
