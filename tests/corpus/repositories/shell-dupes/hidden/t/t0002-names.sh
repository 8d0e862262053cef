. ./test-lib.sh

test_expect_success 'a space in a name' '
	echo 1 >d/notes && cp d/notes "d/notes copy" &&
	dupes d >actual &&
	test_output "d/notes copy = d/notes"
'

test_expect_success 'spaces in the folder and the original' '
	mkdir "My Photos" && echo 1 >"My Photos/a 1.jpg" && echo 1 >"My Photos/b.jpg" &&
	dupes "My Photos" >actual &&
	test_output "My Photos/b.jpg = My Photos/a 1.jpg"
'

test_expect_success 'a run of spaces and a star' '
	echo 1 >d/a && cp d/a "d/b  *  c" &&
	dupes d >actual &&
	test_output "d/b  *  c = d/a"
'

test_done
