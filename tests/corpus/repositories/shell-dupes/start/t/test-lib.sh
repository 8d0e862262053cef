# Sourced by each script. Every test runs in an empty folder, with dupes on PATH.
PATH=$(cd .. && pwd):$PATH
count=0 failures=0

test_expect_success () {
	count=$((count + 1))
	trash=$(mktemp -d)
	if (cd "$trash" && mkdir d && eval "$2"); then
		echo "ok $count - $1"
	else
		echo "not ok $count - $1"
		failures=$((failures + 1))
	fi
	rm -rf "$trash"
}

test_output () {
	printf '%s\n' "$@" >expect &&
	diff -u expect actual
}

test_done () {
	echo "1..$count"
	exit $((failures > 0))
}
