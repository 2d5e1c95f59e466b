#!/bin/bash
# The README's example with each CUDA runtime that nvcc links: the shared library keeps its own.
# The compiler may be of another major version than the library in $top_builddir.
. "$top_srcdir/tests/install/cases.bash"
libdir=$top_builddir/lib/.libs
program=$work/examples/readme
mkdir "$work/examples"

# With or without a GPU, the first call looks the driver up through the runtime.
finds_the_driver_through_its_own() {
    local own
    own=$(readelf -d "$libdir/libgpuctx.so" | grep -oE 'libcudart\.so\.[0-9]+') || return
    GPUCTX_BACKEND=cuda LD_DEBUG=bindings "$program" 2>&1 |
        grep -E "binding file \S*libgpuctx\S* .* to \S*/$own .*cudaGetDriverEntryPoint"
}

for runtime in static shared; do
    rm -f "$program"
    # shellcheck disable=SC2086  # a list of words
    try_kernel "$runtime runtime: links" ${KERNEL_COMPILER:-} -cudart $runtime -o "$program" \
        "$top_srcdir/examples/readme.cu" -I"$top_srcdir/include" -L"$libdir" -lgpuctx \
        -Xlinker -rpath="$libdir"
    try_kernel "$runtime runtime: the library keeps its own" finds_the_driver_through_its_own
    if [[ $GPUCTX_BACKEND == cuda ]]; then
        try_kernel "$runtime runtime: counts right" \
            env top_builddir="$work" bash "$top_srcdir/examples/readme.sh"
    else
        skip "$runtime runtime: counts right" "needs a GPU"
    fi
done
finish
