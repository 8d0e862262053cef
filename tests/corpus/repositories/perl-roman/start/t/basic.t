use strict;
use warnings;
use Test::More;
use Text::Roman 'from_roman';

is from_roman('III'),  3,    'repeats';
is from_roman('mdcl'), 1650, 'lower case';
is from_roman('abc'),  undef, 'not a numeral';

done_testing;
