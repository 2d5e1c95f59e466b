#!/bin/bash
# The harness with a copy of the library as its baseline, on the host backend.
. "$top_srcdir/tests/install/cases.bash"
export GPUCTX_BACKEND=host
unset BENCH_LIBRARY BENCH_BASELINE
program=$top_builddir/bench/tests/turns
cp -L "$top_builddir/lib/.libs/libgpuctx.so" "$work/copy.so" || exit 99
# Like 0.1.0, this one lacks a call that the program names.
LC_ALL=C sed s/gpuctx_op_begin/gpuctx_op_other/g "$work/copy.so" >"$work/older.so" || exit 99

# takes_turns BASELINE. The warm-up comes first, and then the six rounds.
takes_turns() {
    BENCH_BASELINE=$work/$1 "$program" turns | grep -x 'order obpobpbopobpbopobpbop'
}

cancels_the_order() {
    BENCH_BASELINE=$work/copy.so "$program" ratio
}

# runs_ops BASELINE LIBRARIES
runs_ops() {
    BENCH_BASELINE=$work/$1 "$program" ops | grep -x "libraries $2"
}

names_the_absent_call() {
    ! BENCH_BASELINE=$work/older.so "$program" undeclared-ops 2>"$work/why" &&
        grep 'on the baseline: .* gpuctx_op_begin' "$work/why"
}

# refuses MESSAGE VARIABLE=VALUE...
refuses() {
    ! env "${@:2}" "$program" ratio 2>"$work/why" && grep "$1" "$work/why"
}

try "each side stays on its library, and the order alternates" takes_turns copy.so
try "a baseline may lack the calls of other groups" takes_turns older.so
try "ops run on a baseline that has them" runs_ops copy.so 2
try "ops run alone if the baseline lacks them" runs_ops older.so 1
try "a call that the baseline lacks is named" names_the_absent_call
try "the ratio does not depend on who goes first" cancels_the_order
try "the linked library is not its own baseline" refuses 'give a copy' \
    BENCH_BASELINE="$top_builddir/lib/.libs/libgpuctx.so"
try "a chosen library is not its own baseline" refuses 'give a copy' \
    BENCH_LIBRARY="$work/copy.so" BENCH_BASELINE="$work/copy.so"
try "a missing file is named" refuses absent.so BENCH_BASELINE="$work/absent.so"
try "another library is refused" refuses 'undefined symbol: gpuctx_' BENCH_LIBRARY=libm.so.6
finish
