#!/bin/bash
# The harness with a copy of the library as its baseline, on the host backend.
. "$top_srcdir/tests/install/cases.bash"
export GPUCTX_BACKEND=host
unset BENCH_LIBRARY BENCH_BASELINE
program=$top_builddir/bench/tests/turns
cp -L "$top_builddir/lib/.libs/libgpuctx.so" "$work/copy.so" || exit 99
# With that name spoilt, it passes for a release from before bursts.
LC_ALL=C sed s/gpuctx_burst_begin/gpuctx_burst_never/ "$work/copy.so" >"$work/old.so"

# The warm-up comes first, and then the six rounds.
takes_turns() {
    BENCH_BASELINE=$work/copy.so "$program" turns | grep -x 'order obpobpbopobpbopobpbop'
}

cancels_the_order() {
    BENCH_BASELINE=$work/copy.so "$program" ratio
}

# bursts_run_on COUNT BASELINE
bursts_run_on() {
    BENCH_BASELINE=$work/$2 "$program" bursts | grep -x "$1 libraries"
}

an_old_baseline_fails_only_in_a_new_call() {
    BENCH_BASELINE=$work/old.so "$program" turns | grep '^order obp' &&
        ! BENCH_BASELINE=$work/old.so "$program" unmarked 2>"$work/why" &&
        grep 'on the baseline: this library has no bursts' "$work/why"
}

# refuses MESSAGE VARIABLE=VALUE...
refuses() {
    ! env "${@:2}" "$program" ratio 2>"$work/why" && grep "$1" "$work/why"
}

try "each side stays on its library, and the order alternates" takes_turns
try "the ratio does not depend on who goes first" cancels_the_order
try "bursts run on a baseline that has them" bursts_run_on 2 copy.so
try "bursts leave out an old baseline" bursts_run_on 1 old.so
try "an old baseline fails only in a new call" an_old_baseline_fails_only_in_a_new_call
try "the linked library is not its own baseline" refuses 'give a copy' \
    BENCH_BASELINE="$top_builddir/lib/.libs/libgpuctx.so"
try "a chosen library is not its own baseline" refuses 'give a copy' \
    BENCH_LIBRARY="$work/copy.so" BENCH_BASELINE="$work/copy.so"
try "a missing file is named" refuses absent.so BENCH_BASELINE="$work/absent.so"
try "another library is refused" refuses 'undefined symbol: gpuctx_' BENCH_LIBRARY=libm.so.6
finish
