#!/bin/bash
# Runs the NCCL example as one rank, since NCCL refuses two ranks on one GPU.
set -eu

program=${top_builddir:-.}/examples/mpi/allreduce
if [ ! -x "$program" ]; then
    echo "Skipped: configure did not find both MPI and NCCL (see --with-nccl)."
    exit 77
fi
if [ "${GPUCTX_BACKEND:-cuda}" != cuda ]; then
    echo "Skipped: NCCL needs a GPU."
    exit 77
fi

. "${top_srcdir:-.}/examples/mpi/one-machine.bash"
export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0 NCCL_DEBUG=${NCCL_DEBUG:-WARN}

status=0
printed=$("${MPIRUN:-mpirun}" -n 1 "$program" </dev/null) || status=$?
echo "$printed"
[ "$status" = 0 ] || exit "$status"
grep -q 'agrees with the CPU' <<<"$printed"
