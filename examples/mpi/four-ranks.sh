#!/bin/bash
# Runs the MPI example as four ranks on four host devices, and then on the GPUs if there are any.
set -eu

program=${top_builddir:-.}/examples/mpi/reduce
if [ ! -x "$program" ]; then
    echo "Skipped: configure found no MPI (Debian: libopenmpi-dev and openmpi-bin)."
    exit 77
fi

. "${top_srcdir:-.}/examples/mpi/one-machine.bash"

run_ranks() {
    status=0
    printed=$(env "$@" "${MPIRUN:-mpirun}" -n 4 "$program" </dev/null) || status=$?
    echo "$printed"
    [ "$status" = 0 ] || exit "$status"
    grep -q 'agrees with the CPU' <<<"$printed"
}

run_ranks GPUCTX_BACKEND=host GPUCTX_HOST_DEVICES=4
for rank in 0 1 2 3; do
    grep -q "rank $rank: device $rank," <<<"$printed" || {
        echo "Rank $rank is not on device $rank."
        exit 1
    }
done

if [ "${GPUCTX_BACKEND:-}" = cuda ]; then
    run_ranks GPUCTX_BACKEND=cuda
fi
