# See enable.sh.
package Autoflush;

local $!;    # `die` would exit with an error that `stat` left here.
my @programs = stat($ENV{SANDBOX_STDOUT} // "");
my @own = stat STDOUT;
$| = 1 if @programs && @own && -p _ && "@own[0, 1]" eq "@programs[0, 1]";
1;
