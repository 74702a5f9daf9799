# collector.pl SCENE: a polling loop that filters log lines and asks a child for statistics.
use strict;
use warnings;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

sub now { clock_gettime(CLOCK_MONOTONIC) }

sub filter_lines {
    my $end = now() + shift;
    my $line = 'a=1,' x 14;
    my $matches = 0;
    $matches += $line =~ /^(.*),(.*),(.*),\1\d$/ ? 1 : 0 while now() < $end;
    return $matches;
}

sub read_statistics {
    my $child = open(my $output, '-|') // die "fork: $!";
    if (!$child) {
        $0 = 'diskstat';
        select(undef, undef, undef, 0.13);
        print "42\n";
        exit 0;
    }
    my @lines = <$output>;
    close $output;
}

$| = 1;
my $scene = shift;
my $start = now();
my @troubles = ($start + 0.8, $start + 1.4);
for (my $due = $start; $due < $start + 2;) {
    my $left = $due - now();
    select(undef, undef, undef, $left) if $left > 0;
    filter_lines(0.001);
    if (@troubles && now() > $troubles[0]) {
        shift @troubles;
        $scene eq 'regex' ? filter_lines(0.12) : read_statistics();
    }
    my $end = now();
    printf "late %.0f %.0f\n", $due * 1e9, $end * 1e9 if $end - $due > 0.04;
    $due += 0.03 while $due <= $end;
}
