#!/bin/bash
# Usage: release.sh ARCHIVE
# `make release-check`: 0.2.0's examples, built against its own headers, run on this tree's shared
# library. The archive holds that release's examples/ and include/.
. "$top_srcdir/tests/install/cases.bash"
tar -xf "$1" -C "$work" && cd "$work" || exit 99
export LIBRARY=$top_builddir/lib/.libs/libgpuctx.so GPUCTX_BACKEND=host
unset MAKEFLAGS MAKELEVEL LD_LIBRARY_PATH

# The release's scripts look for their programs and helpers under these two folders.
example() {
    top_srcdir=$work top_builddir=$work timeout -k 10 "$TEST_TIMEOUT" "$@"
}

make -s -j"${JOBS:-$(nproc)}" -f "$top_srcdir/tests/install/release.mk" || exit 1
try ndarray/demo example examples/ndarray/demo
try scene/scene example examples/scene/scene
if [[ -n $MPI_LIBS ]]; then
    try mpi/reduce example bash examples/mpi/four-ranks.sh
else
    skip mpi/reduce "needs MPI"
fi
finish
