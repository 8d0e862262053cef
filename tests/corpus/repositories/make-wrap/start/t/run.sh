status=0
for input in t/*.in; do
	name=${input%.in}
	./wrap 20 "$input" > "$name.got"
	[ -n "$BLESS" ] && cp "$name.got" "$name.want"
	if diff -u "$name.want" "$name.got"; then
		echo "PASS $name"
	else
		echo "FAIL $name"
		status=1
	fi
done
exit $status
