. ./test-lib.sh

test_expect_success 'different files' '
	echo 1 >d/a && echo 2 >d/b &&
	dupes d >actual &&
	test ! -s actual
'

test_expect_success 'copies in subfolders' '
	mkdir d/sub && echo 1 >d/a && cp d/a d/b && cp d/a d/sub/c &&
	dupes d >actual &&
	test_output "d/b = d/a" "d/sub/c = d/a"
'

test_expect_success 'no folder' '
	dupes missing 2>actual
	test $? = 2 && test_output "usage: dupes DIR"
'

test_done
