. ./test-lib.sh

test_expect_success 'a space in a name' '
	echo 1 >d/notes && cp d/notes "d/notes copy" &&
	dupes d >actual &&
	test_output "d/notes copy = d/notes"
'

test_done
