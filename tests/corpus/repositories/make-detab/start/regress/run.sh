# For each NAME.in, the output must be NAME.ok. NAME.args, if there is one, holds options.
prog=$1
bad=0
for input in regress/*.in; do
	name=${input%.in}
	"$prog" $(cat "$name.args" 2>/dev/null) "$input" >"$name.got"
	if cmp -s "$name.ok" "$name.got"; then
		echo "pass ${name#*/}"
	else
		echo "FAIL ${name#*/}"
		bad=1
	fi
done
exit $bad
