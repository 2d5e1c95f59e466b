# Lets mpirun start on any one machine, such as a container with no network.
# shellcheck shell=bash

# For Open MPI 4 (OMPI_) and 5 (PRTE_): loopback and shared memory only, with no remote shell.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo
export OMPI_MCA_plm_rsh_agent=false PRTE_MCA_plm_ssh_agent=false
# As root, and on fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
