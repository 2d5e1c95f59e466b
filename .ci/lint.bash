# The stages that read the sources.
# shellcheck shell=bash

stage_structure() {
    python3 -B .ci/structure.py
    configure_default
    quietly make_in default lib/libgx.la
    python3 -B .ci/rings.py _build/default/lib
}

stage_format() {
    git ls-files '*.[ch]' '*.cu' '*.cuh' '*.cpp' '*.hpp' | xargs clang-format-14 --dry-run --Werror
    # Variables come from make and from .ci/run, where ShellCheck cannot see them set.
    git grep -lE '^#(!.*sh$| shellcheck )' | xargs shellcheck --severity=warning --exclude=SC2154
}

stage_python() {
    use_python_tools
    ruff check --no-cache .
    ruff format --no-cache --check .
    git ls-files '*.py' ':!*tests/*' ':!python/*' |
        xargs mypy --strict --cache-dir _build/mypy --config-file ''
    mypy --cache-dir _build/mypy
    pip install -q --disable-pip-version-check --force-reinstall .
    GPUCTX_BACKEND=host python -B -m pytest -q -rs -p no:cacheprovider python/tests
}

stage_tidy() {
    configure_default
    local flags
    quietly make_in default Makefile
    flags=$(make_in default --eval 'flags: ; @echo $(AM_CPPFLAGS) $(MPI_CFLAGS)' flags srcdir="$root")
    if [[ $flags != *GX_HAVE_CUDA* ]]; then
        fetch_cuda 12.9 "$root/_build/toolkit-12.9"
        flags+=" -DGX_HAVE_CUDA=1 -isystem $(dirname "$(find _build/toolkit-12.9 -name cuda.h | head -n 1)")"
    fi
    export -f quietly
    git ls-files '*.c' | xargs -P "$jobs" -n 4 bash -c \
        "quietly clang-tidy-14 --quiet \"\$@\" -- -std=c11 $flags -Ibench -Iexamples" tidy
}
