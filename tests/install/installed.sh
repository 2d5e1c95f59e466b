#!/bin/bash
# `make installcheck`: a program outside the tree builds and runs from the installed files alone.
# shellcheck disable=SC2046,SC2086  # flags are lists of words
. "$top_srcdir/tests/install/cases.bash"
cp "$top_srcdir"/tests/install/{consumer.c,consumer.cpp,CMakeLists.txt} "$work" && cd "$work" || exit 99
export PKG_CONFIG_PATH=$libdir/pkgconfig
unset MAKEFLAGS MAKELEVEL

runs() {
    [[ $("$1") == "$VERSION" ]]
}

runs_static() {
    runs "$1" && ! readelf -d "$1" | grep 'NEEDED.*libgpuctx'
}

pkg_config_default() {
    pkg-config --exact-version="$VERSION" gpuctx &&
        $CC $CFLAGS $LDFLAGS consumer.c $(pkg-config --cflags --libs gpuctx) \
            -Wl,-rpath,"$libdir" -o default && runs ./default
}

pkg_config_static() {
    $CC $CFLAGS $LDFLAGS consumer.c -Wl,--as-needed -l:libgpuctx.a \
        $(pkg-config --static --cflags --libs gpuctx) -o static && runs_static ./static
}

pkg_config_cpp() {
    $CXX -std=c++17 $CXXFLAGS $LDFLAGS consumer.cpp $(pkg-config --cflags --libs gpuctx) \
        -Wl,-rpath,"$libdir" -o cpp && runs ./cpp
}

every_header_is_installed() {
    local header
    for header in "$top_srcdir"/include/gpuctx/*; do
        cmp "$header" "$includedir/gpuctx/${header##*/}" || return
    done
}

the_manual_is_installed() {
    cmp "$top_srcdir/README" "$docdir/README" &&
        cmp "$top_srcdir/CHANGELOG.md" "$docdir/CHANGELOG.md" &&
        diff -r "$top_srcdir/docs" "$docdir/docs"
}

nvcc_default() {
    $KERNEL_COMPILER -x cu consumer.c -cudart shared $(pkg-config --cflags --libs gpuctx) \
        -Xlinker -rpath="$libdir" -o nvcc-default && runs ./nvcc-default
}

nvcc_static() {
    $KERNEL_COMPILER -x cu consumer.c -cudart shared -Xlinker --as-needed -l:libgpuctx.a \
        $(pkg-config --static --cflags --libs gpuctx) -o nvcc-static && runs_static ./nvcc-static
}

# try_nvcc NAME COMMAND
try_nvcc() {
    if command -v pkg-config >/dev/null; then try_kernel "$@"; else skip "$1" "needs pkg-config"; fi
}

# cmake_build TARGET VERSION
cmake_build() {
    cmake -S . -B cmake -DCMAKE_PREFIX_PATH="$prefix;$libdir/cmake" -DWANTED="$2" &&
        cmake --build cmake --target "$1"
}

cmake_default() {
    cmake_build default "$VERSION" && runs cmake/default
}

cmake_static() {
    cmake_build static "$VERSION" && runs_static cmake/static
}

cmake_refuses_newer() {
    cmake_build default 99 2>&1 | grep "gpuctxConfig.cmake, version: $VERSION"
}

try "headers" every_header_is_installed
try "manual" the_manual_is_installed
try_with pkg-config "pkg-config" pkg_config_default
if command -v "${CXX%% *}" >/dev/null; then
    try_with pkg-config "pkg-config, C++" pkg_config_cpp
else
    skip "pkg-config, C++" "needs $CXX"
fi
try_nvcc "pkg-config, nvcc" nvcc_default
try_with cmake "CMake" cmake_default
if [[ -f $libdir/libgpuctx.a ]]; then
    try_with pkg-config "pkg-config, static" pkg_config_static
    try_nvcc "pkg-config, nvcc, static" nvcc_static
    try_with cmake "CMake, static" cmake_static
else
    skip "static" "libgpuctx.a is not installed"
fi
try_with cmake "CMake refuses a later version" cmake_refuses_newer
try "gpuctx-info" "$bindir/gpuctx-info"
finish
