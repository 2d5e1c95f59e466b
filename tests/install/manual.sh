#!/bin/bash
# Compiles every C, C++ and CUDA block of the README and the manual.
. "$top_srcdir/tests/install/cases.bash"

# Writes each block to a file, and prints "LANGUAGE FILE PAGE:LINE" for it.
extract_blocks() {
    cd "$top_srcdir" && awk -v work="$work" '
        /^ *```/ && file { close(file); file = ""; next }
        /^ *```(c|cpp|cuda) *$/ {
            file = work "/block" NR
            printf "#line %d \"%s\"\n", FNR + 1, FILENAME >file
            print substr($1, 4), file, FILENAME ":" FNR
            next
        }
        file { print >file }' README docs/*.md
}

read -ra flags <<<"$CUDA_CPPFLAGS $MPI_CFLAGS -Wno-unused-function"
while read -r language file place; do
    if [[ $language == cuda ]]; then
        try_kernel "$place" compile cuda "$file" -diag-suppress 177 -Xcompiler -Wno-unused-function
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
