use strict;
use warnings;
use Test::More;
use Text::Roman 'from_roman';

my %cases = (IV => 4, IX => 9, xl => 40, MCMXCIV => 1994, CDXLIV => 444);
is from_roman($_), $cases{$_}, $_ for sort keys %cases;

done_testing;
