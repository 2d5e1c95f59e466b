# Sourced by test scripts: a scratch directory, and cases counted as the C programs count theirs.
# shellcheck shell=bash
set -u
work=$(mktemp -d) || exit 99
trap 'rm -rf "$work"' EXIT
passed=0 failed=0 skipped=0

# try NAME COMMAND...
try() {
    if "${@:2}" >"$work/output" 2>&1; then
        echo "ok    $1"
        passed=$((passed + 1))
    else
        echo "FAIL  $1"
        cat "$work/output"
        failed=$((failed + 1))
    fi
}

# skip NAME WHY
skip() {
    echo "skip  $1: $2"
    skipped=$((skipped + 1))
}

# try_with PROGRAM NAME COMMAND...: skipped where there is no PROGRAM.
try_with() {
    if command -v "${1%% *}" >/dev/null; then try "${@:2}"; else skip "$2" "needs $1"; fi
}

finish() {
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0)) || exit 1
    ((passed > 0)) || exit 77
}

# compile LANGUAGE FILE [FLAG...]: as a strict user would. LANGUAGE is cuda or a -std value.
compile() {
    local flags=(-I"$top_srcdir/include" -c -o "$work/object.o" "${@:3}")
    case $1 in
    cuda) $KERNEL_COMPILER -Werror all-warnings -Xcompiler -Wall,-Wextra "${flags[@]}" -x cu "$2" ;;
    c++*) $CXX -std="$1" -Wall -Wextra -Werror "${flags[@]}" -x c++ "$2" ;;
    *) $CC -std="$1" -Wall -Wextra -Werror "${flags[@]}" -x c "$2" ;;
    esac
}

# try_kernel NAME COMMAND...: skipped in a build without nvcc.
try_kernel() {
    if [[ -n ${KERNEL_COMPILER:-} ]]; then try "$@"; else skip "$1" "needs nvcc"; fi
}

# try_cccl NAME COMMAND...: skipped unless the toolkit has CCCL 3.
try_cccl() {
    if [[ -n ${CCCL_INCLUDE:-} ]]; then try "$@"; else skip "$1" "needs CUDA 13"; fi
}
