#!/bin/bash
# Each public header stands alone, twice over, in every language that we promise.
. "$top_srcdir/tests/install/cases.bash"

include_twice() {
    printf '#include <gpuctx/%s>\n' "${@##*/}" "${@##*/}" >"$work/source"
    echo 'int not_empty;' >>"$work/source"
}

host_headers() {
    local header
    for header in "$top_srcdir"/include/gpuctx/*.h; do
        include_twice "$header"
        compile "$1" "$work/source" -fsyntax-only -pedantic -Wconversion -Wshadow -Wundef || return
    done
}

cpp_headers=() cuda_flags=()
for header in "$top_srcdir"/include/gpuctx/*.hpp; do
    [[ $header == */cccl.hpp || $header == */cublas.hpp ]] || cpp_headers+=("$header")
done

# as_cpp HEADER...
as_cpp() {
    local header
    for header; do
        include_twice "$header"
        compile c++17 "$work/source" -fsyntax-only -pedantic -Wconversion -Wshadow -Wundef \
            "${cuda_flags[@]}" || return
    done
}

cccl_header() {
    local cuda_flags
    read -ra cuda_flags <<<"$CUDA_CPPFLAGS -isystem $CCCL_INCLUDE"
    as_cpp cccl.hpp || return
    cuda_flags+=(-DCUDA_API_PER_THREAD_DEFAULT_STREAM)
    as_cpp cccl.hpp
}

cublas_header() {
    local cuda_flags
    read -ra cuda_flags <<<"$CUDA_CPPFLAGS"
    as_cpp cublas.hpp
}

# Only nvcc's files can ask CUDA how a launch went, so no other may seem to.
bare_end_is_refused() {
    include_twice gpuctx.hpp
    echo 'void run() { gpuctxx::op<> op; op.end(); }' >>"$work/source"
    compile c++17 "$work/source" -fsyntax-only 2>&1 | grep outside_nvcc_pass_the_launch_code
}

# no_cuda_header LANGUAGE HEADER...
# CUDA's headers may be on the default path, so a successful compile proves nothing.
no_cuda_header() {
    include_twice "${@:2}"
    compile "$1" "$work/source" -MD -MF "$work/used" &&
        ! grep -E '/(cuda[a-z_]*|driver_types)\.h' "$work/used"
}

as_cuda() {
    include_twice "$@"
    compile cuda "$work/source"
}

version_is_the_packages() {
    local IFS=. parts
    read -ra parts <<<"$VERSION"
    IFS=' '
    include_twice types.h
    printf '_Static_assert(GPUCTX_VERSION_%s == %s, "");\n' \
        MAJOR "${parts[0]}" MINOR "${parts[1]}" PATCH "${parts[2]}" >>"$work/source"
    compile c11 "$work/source"
}

try C99 host_headers c99
try C11 host_headers c11
try_with "$CXX" C++17 host_headers c++17
try "no CUDA header is needed" no_cuda_header c11 "$top_srcdir"/include/gpuctx/*.h
try_with "$CXX" "C++ headers" as_cpp "${cpp_headers[@]}"
try_with "$CXX" "no CUDA header is needed for C++" no_cuda_header c++17 "${cpp_headers[@]}"
try_with "$CXX" "a bare end() needs nvcc" bare_end_is_refused
try_cccl cccl.hpp cccl_header
if [[ -n $CUBLAS_LIBS ]]; then try cublas.hpp cublas_header; else skip cublas.hpp "needs cuBLAS"; fi
try "version" version_is_the_packages
try_kernel "host headers as CUDA" as_cuda "$top_srcdir"/include/gpuctx/*.h "${cpp_headers[@]}"
for header in "$top_srcdir"/include/gpuctx/*.cuh; do
    try_kernel "${header##*/}" as_cuda "$header"
done
finish
