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

# tidy FLAGS PATHSPEC...
tidy() {
    export -f quietly
    git ls-files "${@:2}" | xargs -P "$jobs" -n 4 bash -c \
        "quietly clang-tidy-14 --quiet \"\$@\" -- $1" tidy
}

tidy_flags() {
    echo "$(make_variables '$(AM_CPPFLAGS) $(MPI_CFLAGS) $(CCCL_CPPFLAGS)') -Ibench -Iexamples"
}

# tidy_cuda FLAGS PATHSPEC...: clang 14 parses CUDA 13, but for the texture calls that it expects.
tidy_cuda() {
    local absent=$root/_build/absent-headers
    mkdir -p "$absent"
    touch "$absent/texture_fetch_functions.h"
    tidy "-x cuda --cuda-host-only --cuda-path=$(make_variables '$(CUDA_ROOT)') -nocudalib \
        -Xclang -fcuda-allow-variadic-functions -Wno-unknown-cuda-version \
        -D__CLANG_CUDA_TEXTURE_INTRINSICS_H__ -idirafter $absent $1" "${@:2}"
}

# Left out: what needs PyTorch, or RMM, whose headers clang 14 cannot parse. The torch stage has the
# package's allocator.
stage_tidy() {
    configure_default
    local flags status=0
    flags=$(tidy_flags)
    if [[ $flags != *GX_HAVE_CUDA* ]]; then
        fetch_cuda 12.9 "$root/_build/toolkit-12.9"
        flags+=" -DGX_HAVE_CUDA=1 -isystem $(dirname "$(find _build/toolkit-12.9 -name cuda.h | head -n 1)")"
    fi
    tidy "-std=c11 $flags" '*.c' || status=1
    tidy "-std=c++17 $flags" '*.cpp' ':!*torch*' ':!*rmm*' || status=1
    if [[ -n $(make_variables '$(NVCC_COMPILE)') ]]; then
        tidy_cuda "-std=c++17 $flags" '*.cu' ':!*rmm*' ':!bench/peers/*' || status=1
    else
        echo "The .cu files are left out, because there is no nvcc."
    fi
    return $status
}
