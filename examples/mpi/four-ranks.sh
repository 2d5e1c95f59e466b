#!/bin/bash
# Runs the MPI example as four ranks on four host devices, and then on the GPUs if there are any.
set -eu

program=${top_builddir:-.}/examples/mpi/reduce
if [ ! -x "$program" ]; then
    echo "Skipped: configure found no MPI (Debian: libopenmpi-dev and openmpi-bin)."
    exit 77
fi

# For Open MPI 4 (OMPI_) and 5 (PRTE_): loopback and shared memory only, with no remote shell.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo
export OMPI_MCA_plm_rsh_agent=false PRTE_MCA_plm_ssh_agent=false
# As root, and on fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1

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
