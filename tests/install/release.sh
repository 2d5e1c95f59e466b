#!/bin/bash
# Usage: release.sh ARCHIVE
# `make release-check`: 0.1.0's examples, built against its own headers, run on this tree's shared
# library. The archive holds that release's examples/ and include/.
. "$top_srcdir/tests/install/cases.bash"
tar -xf "$1" -C "$work" && cd "$work" || exit 99
export LIBRARY=$top_builddir/lib/.libs/libgpuctx.so GPUCTX_BACKEND=host
unset MAKEFLAGS MAKELEVEL LD_LIBRARY_PATH

# example PROGRAM NEEDS [SCRIPT]: NEEDS is what a build without the program lacks.
example() {
    local status=0
    if [[ ! -x examples/$1 ]]; then
        skip "$1" "not built, for want of $2"
        return
    fi
    top_builddir=$work timeout -k 10 "$TEST_TIMEOUT" ${3:+bash} "examples/${3:-$1}" >log 2>&1 ||
        status=$?
    if ((status == 77)); then
        skip "$1" "compiled and linked, but it needs a GPU to run"
    else
        try "$1" ended_well "$status"
    fi
}

ended_well() {
    cat log
    echo "exit status $1"
    (($1 == 0))
}

make -s -j"${JOBS:-$(nproc)}" -f "$top_srcdir/tests/install/release.mk" || exit 1
example ndarray/demo "a C compiler"
example scene/scene "a C compiler"
example mpi/reduce MPI mpi/four-ranks.sh
example cublas/gemm cuBLAS
example cg/cg nvcc
example readme nvcc readme.sh
finish
