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

# man_page NAME: its source, without roff's escapes for fonts and full stops.
man_page() {
    local page=$man3dir/$1.3 target
    target=$(sed -n 's|^\.so man3/||p' "$page") || return
    [[ -z $target ]] || page=$man3dir/$target
    sed -E 's/\\f[BIR]|\\&//g' "$page"
}

# each_symbol COMMAND: names the exported symbols for which it fails.
each_symbol() {
    local symbol status=0
    [[ -s $top_srcdir/abi/symbols.txt ]] || return
    while read -r symbol; do
        "$1" "$symbol" || { echo "$symbol is missing"; status=1; }
    done <"$top_srcdir/abi/symbols.txt"
    return $status
}

declared_in_man_page() {
    man_page "$1" | grep -q "[ *]$1 ("
}

declared_in_html() {
    grep -qs "class=\"memtitle\".*[>;]$1()<" "$htmldir"/group__*.html
}

comment_is_in_both() {
    local sentence="Zero bytes gives NULL"
    man_page gpuctx_malloc | sed -n '/^\.SH "FUNCTIONS/,$p' |
        sed -n '/ gpuctx_malloc (/,/^\.RE/p' | grep "$sentence" &&
        sed -n '/"memtitle".*[>;]gpuctx_malloc()</,/"memtitle"/p' \
            "$htmldir/group__gpuctx__memory__h.html" | grep "$sentence"
}

cpp_and_device_are_covered() {
    man_page gpuctxx::array | grep 'void upload (' &&
        declared_in_man_page gpuctx_kernel_raise && declared_in_html gpuctx_kernel_raise &&
        man_page gpuctx | grep gpuctx_device_cuh
}

pages_are_clean() {
    grep -qx '\.TH gpuctx 3 "" .*' "$man3dir/gpuctx.3" &&
        ! grep -rE -e 'NOLINT|clang-format|Generated on|(src|link href)="https?:' \
            "$man3dir"/gpuctx*.3 "$htmldir" --include='*.3' --include='*.html' &&
        ! grep -rF -e "$(realpath "$top_srcdir")/include" -e "$top_builddir/reference" \
            "$man3dir"/gpuctx*.3 "$htmldir"
}

# try_reference NAME COMMAND...
try_reference() {
    if [[ -n ${man3dir:-} ]]; then try "$@"; else skip "$1" "not built, for lack of Doxygen"; fi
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
try_reference "a man page for each symbol" each_symbol declared_in_man_page
try_reference "each symbol in the HTML" each_symbol declared_in_html
try_reference "a comment is under its call" comment_is_in_both
try_reference "overview, C++ and device pages" cpp_and_device_are_covered
try_reference "no path, date, lint marker or remote file in a page" pages_are_clean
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
