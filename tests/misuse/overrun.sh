#!/usr/bin/env bash
# With option `debug`, compute-sanitizer reports a kernel that writes one byte past a pooled block.
set -u
program=${top_builddir:-.}/tests/misuse/overrun
sanitizer=${COMPUTE_SANITIZER:-compute-sanitizer}
if [ "${GPUCTX_BACKEND:-cuda}" != cuda ] || [ ! -x "$program" ] || ! command -v "$sanitizer" >/dev/null; then
    echo "skipped: needs a GPU, nvcc and compute-sanitizer"
    exit 77
fi

passed=0 failed=0 skipped=0

# expect STATUS TEXT COMMAND...
expect() {
    local status=$1 text=$2 output
    shift 2
    output=$("$@" 2>&1)
    if [ $? -eq "$status" ] && grep -qF -- "$text" <<<"$output"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: expected status $status and \"$text\""
    fi
    echo "\$ $*"
    head -n 12 <<<"$output"
}

watched=("$sanitizer" --tool memcheck --nvtx yes --error-exitcode 9 "$program")
expect 0 "ERROR SUMMARY: 0 errors" env GPUCTX_DEBUG=on "${watched[@]}" 1000 0
for bytes in 1000 4096; do
    if [[ $GX_DEFINES == *GX_HAVE_NVTX_MEM* ]]; then
        expect 9 "Invalid __global__ write of size 1" env GPUCTX_DEBUG=on "${watched[@]}" $bytes 1
    else
        echo "skipped: the toolkit has no nvToolsExtMem.h, so blocks are not annotated"
        skipped=$((skipped + 1))
    fi
done
# Without the annotations the pool hides the fault; without the tool the guard bytes find it.
expect 0 "ERROR SUMMARY: 0 errors" env GPUCTX_DEBUG=off "${watched[@]}" 1000 1
expect 1 "gpuctx_free" env GPUCTX_DEBUG=on "$program" 1000 1

echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ]
