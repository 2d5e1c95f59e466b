#!/bin/bash
# Checks that readme.cu is the README's example, runs it, and checks what it prints.
set -eu

sources=${top_srcdir:-.}
diff <(sed -n '/^```cuda$/,/^```$/{/^```/!p}' "$sources/README") \
    <(sed -n '/^#include/,$p' "$sources/examples/readme.cu")

if [ "${GPUCTX_BACKEND:-cuda}" != cuda ]; then
    echo "Skipped: this example needs a GPU."
    exit 77
fi
printed=$("${top_builddir:-.}/examples/readme") || true
echo "$printed"
[ "$printed" = "$(seq 0 7 25599 | wc -l) multiples of 7 below 25600" ]
