#!/bin/bash
# What the dynamic loader sees of the shared library.
. "$top_srcdir/tests/install/cases.bash"
library=$top_builddir/lib/.libs/libgpuctx.so

exports_what_is_declared() {
    diff <(cat "$top_srcdir"/include/gpuctx/*.h | tr '\n' ' ' |
        grep -oP 'GPUCTX_API [\w *]*?\Kgpuctx_\w+(?=\()' | sed 's/$/@@/' | sort) \
        <(nm -D --defined-only "$library" | awk '$2 != "A" { sub(/@@.*/, "@@", $3); print $3 }' | sort)
}

dynamic_section() {
    readelf -d "$library" | grep -E "$1"
}

needs_no_driver() {
    dynamic_section NEEDED && ! dynamic_section 'NEEDED.*(libcuda\.so|libstdc)'
}

try "exports the declared calls, versioned, and nothing else" exports_what_is_declared
try "soname" dynamic_section 'SONAME.*\[libgpuctx\.so\.0\]'
try "stays loaded after dlclose" dynamic_section NODELETE
try "loads without a driver or a C++ runtime" needs_no_driver
finish
