#!/usr/bin/env bash
# A new public call must join the fault sweep and the bad-argument tests.
set -u
cd "${top_srcdir:-.}" || exit 1

# The framework adapters have signatures of their own, and are tested in tests/tools.
calls=$(grep -h --exclude=adapters.h '^GPUCTX_API' include/gpuctx/*.h | grep -o 'gpuctx_[a-z0-9_]*(' | tr -d '(')
no_arguments="version last_error last_code shutdown thread_release"
# These need no resource, so that no fault can reach them.
cannot_fail="$no_arguments status_name option_name fail device multiprocessors is_initialized
    publish raise op_cancel buffer_data buffer_size"

status=0
# require EXEMPT FILE...
require() {
    local exempt=" $1 " call
    shift
    for call in $calls; do
        [[ $exempt == *[[:space:]]${call#gpuctx_}[[:space:]]* ]] || grep -qw "$call" "$@" ||
            { echo "$call is missing from $*"; status=1; }
    done
}

[ -n "$calls" ] || { echo "found no public calls"; exit 1; }
require "$no_arguments" tests/misuse/arguments*.c
require "$cannot_fail" tests/faults/operations_*.c
exit $status
