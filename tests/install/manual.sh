#!/bin/bash
# Compiles every C, C++ and CUDA block of the README and the manual, or of the pages named.
# Blocks that use RMM or a later CCCL than the toolkit's need RMM_CPPFLAGS.
. "$top_srcdir/tests/install/cases.bash"
cd "$top_srcdir" || exit 99
pages=("$@")
(($#)) || pages=(README docs/*.md)

# Writes each block to a file, and prints "LANGUAGE FILE PAGE:LINE" for it.
extract_blocks() {
    awk -v work="$work" '
        /^ *```/ && file { close(file); file = ""; next }
        /^ *```(c|cpp|cuda) *$/ {
            file = work "/block" NR
            printf "#line %d \"%s\"\n", FNR + 1, FILENAME >file
            print substr($1, 4), file, FILENAME ":" FNR
            next
        }
        file { print >file }' "${pages[@]}"
}

read -ra flags <<<"$CUDA_CPPFLAGS $MPI_CFLAGS -Wno-unused-function"
read -ra rmm_flags <<<"${RMM_CPPFLAGS:-}"
kernel_flags=(--extended-lambda -diag-suppress 177 -Xcompiler -Wno-unused-function)
while read -r language file place; do
    library=$(grep -om1 -E 'cu(blas_v2|solverDn|fft|sparse)\.h' <(sed s,gpuctx/cublas.hpp,cublas_v2.h, "$file"))
    if grep -qE '<rmm/|cub_env' "$file"; then
        if ((${#rmm_flags[@]})); then
            KERNEL_COMPILER=${KERNEL_COMPILER/c++17/c++20} \
                try_kernel "$place" compile cuda "$file" "${kernel_flags[@]}" "${rmm_flags[@]}"
        else
            skip "$place" "needs RMM and its CCCL, which \`.ci/run cccl\` brings"
        fi
    elif [[ -n $library ]] && ! $CC "${flags[@]}" -E -include "$library" - </dev/null &>/dev/null; then
        skip "$place" "needs $library"
    elif [[ $language == cuda ]]; then
        try_kernel "$place" compile cuda "$file" "${kernel_flags[@]}"
    elif [[ -z $CUDA_ROOT ]] && grep -q '#include <cu' "$file"; then
        skip "$place" "needs CUDA"
    elif [[ -z $MPI_CFLAGS ]] && grep -q '#include <mpi' "$file"; then
        skip "$place" "needs MPI"
    elif [[ $language == cpp ]]; then
        try_with "$CXX" "$place" compile c++17 "$file" "${flags[@]}"
    else
        try "$place" compile gnu11 "$file" "${flags[@]}"
    fi
done < <(extract_blocks)
finish
