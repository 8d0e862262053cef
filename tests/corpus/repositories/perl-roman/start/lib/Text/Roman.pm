package Text::Roman;

use strict;
use warnings;
use Exporter 'import';

our $VERSION   = '0.02';
our @EXPORT_OK = qw(from_roman);

my %VALUE = (I => 1, V => 5, X => 10, L => 50, C => 100, D => 500, M => 1000);

sub from_roman {
    my ($text) = @_;
    return undef unless $text =~ /\A[IVXLCDM]+\z/i;
    my @values = map { $VALUE{$_} } split //, uc $text;
    my $total = 0;
    $total += $_ for @values;
    return $total;
}

1;
