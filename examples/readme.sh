#!/bin/bash
# Runs the README's example, and checks what it prints.
set -eu

if [ "${GPUCTX_BACKEND:-cuda}" != cuda ]; then
    echo "Skipped: this example needs a GPU."
    exit 77
fi
printed=$("${top_builddir:-.}/examples/readme") || true
echo "$printed"
[ "$printed" = "$(seq 0 7 25599 | wc -l) multiples of 7 below 25600" ]
