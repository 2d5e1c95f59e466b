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

# CUDA's headers may be on the default path, so a successful compile proves nothing.
no_cuda_header() {
    include_twice "$top_srcdir"/include/gpuctx/*.h
    compile c11 "$work/source" -MD -MF "$work/used" &&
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
try "no CUDA header is needed" no_cuda_header
try "version" version_is_the_packages
try_kernel "host headers as CUDA" as_cuda "$top_srcdir"/include/gpuctx/*.h
for header in "$top_srcdir"/include/gpuctx/*.cuh; do
    try_kernel "${header##*/}" as_cuda "$header"
done
finish
