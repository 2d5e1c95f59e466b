#!/bin/bash
# Usage: packaged.sh PREFIX LIBDIR CUDA-FOLDER
# A user's programs build and run from an installed Debian or conda package alone.
# shellcheck disable=SC2046  # flags are lists of words
. "$top_srcdir/tests/install/cases.bash"
prefix=$1 libdir=$2 cuda=$3
cp -r "$top_srcdir"/examples/{common,ndarray} "$top_srcdir"/tests/install/{consumer.c,CMakeLists.txt} \
    "$work" && cd "$work" || exit 99
export PKG_CONFIG_LIBDIR=$libdir/pkgconfig GPUCTX_BACKEND=host
unset PKG_CONFIG_PATH LD_LIBRARY_PATH

# loads PROGRAM LIBRARY FOLDER
loads() {
    local found
    found=$(ldd "$1" | awk -v name="$2" 'index($1, name) == 1 { print $3 }')
    echo "$1 takes $2 from ${found:-nowhere}"
    [[ -n $found && $(realpath "$found") == "$(realpath "$3")"/* ]]
}

demo_runs() {
    cc -pthread -o demo common/example.c \
        ndarray/{balance,demo,describe,host,no_blas,no_kernels,ops,product,trial,view}.c \
        $(pkg-config --cflags --libs gpuctx) -Wl,-rpath,"$libdir" -lm && ./demo 4
}

cmake_finds_it() {
    cmake -S . -B cmake -DCMAKE_PREFIX_PATH="$prefix" -DWANTED="$VERSION" && cmake --build cmake &&
        loads cmake/default libgpuctx.so "$libdir" && [[ $(cmake/default) == "$VERSION" ]]
}

defaults_to_cuda() {
    env -u GPUCTX_BACKEND "$prefix/bin/gpuctx-info" | grep -Fx "libgpuctx $VERSION, backend cuda"
}

replay_runs() {
    printf 'a 1 4096\nf 1\n' | "$prefix/bin/gpuctx-replay" -
}

try "the demo builds with pkg-config and runs" demo_runs
try "it loads the package's library" loads demo libgpuctx.so "$libdir"
try "it loads the CUDA runtime that goes with it" loads demo libcudart.so "$cuda"
try "CMake finds the package" cmake_finds_it
try "the backend is CUDA unless told otherwise" defaults_to_cuda
try "gpuctx-replay" replay_runs
try "the manual" diff -r "$top_srcdir/docs" "$prefix/share/doc/libgpuctx/docs"
try "the HTML reference" test -s "$prefix/share/doc/libgpuctx/html/index.html"
try "the man pages" compgen -G "$prefix/share/man/man3/gpuctx_op_begin.3*"
finish
