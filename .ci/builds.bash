# The stages that build and run.
# shellcheck shell=bash

stage_check() {
    ./bootstrap check --enable-werror --prefix="$root/_build/prefix"
}

# Here no case can ask for more devices, as on a real machine with two GPUs.
stage_pair() {
    GPUCTX_BACKEND=host GPUCTX_HOST_DEVICES=2 stage_check
}

# The benchmarks compile, but for the peers from other packages.
stage_bench() {
    configure_default
    make_in default bench-programs
}

# The check stage has the toolkit's CCCL. Here are 3.1, which changed the interface, and the newest.
# The memory resources are tested with both, and make the newest RMM spill. The tests of Thrust, CUB
# and RMM that need a GPU, the C++ page and the pipeline's benchmark are compiled with the newest.
stage_cccl() {
    configure_default
    if [[ -z $(make_variables '$(NVCC_COMPILE)') || -z $(make_variables '$(CCCL_INCLUDE)') ]]; then
        echo "Skipped: this needs CUDA 13 with nvcc."
        return "$stage_skipped"
    fi
    fetch_wheels cccl-3.1 'nvidia-cuda-cccl==13.1.*'
    fetch_wheels cccl-newest nvidia-cuda-cccl
    fetch_wheels rmm librmm-cu13
    export PYTHONPATH=$root/_build/rmm
    quietly make_in default tests/support/libsupport.la lib/libchecked.la lib/libgpuctx.la

    # The object goes afterwards, so that the next `make check` has the toolkit's CCCL again.
    local cccl include object=_build/default/tests/cpp/resources-resources.o
    for cccl in cccl-3.1 cccl-newest; do
        include=$root/_build/$cccl/nvidia/cu13/include/cccl
        grep -h 'define CCCL_VERSION ' "$include/cuda/std/__cccl/version.h"
        rm -f $object
        make_in default tests/cpp/resources CCCL_INCLUDE="$include" CXXFLAGS=-O0
        rm $object
        GPUCTX_BACKEND=host _build/default/tests/cpp/resources
    done
    tidy "-std=c++17 -isystem $include $(tidy_flags)" tests/cpp/resources.cpp

    # shellcheck disable=SC2046  # a list of words
    $(make_variables '$(NVCC_COMPILE)') -Xcompiler -Wconversion -I"$include" -c tests/cpp/kernels.cu \
        -o _build/cccl-newest/kernels.o &
    make_in default check-rmm
    wait $!
    RMM_CPPFLAGS=$(python3 -B bench/peers/packages.py cflags) make_in default check-cpp-page &
    make_in default bench-peer-pipeline
    wait $!
    echo "RMM $(<_build/default/bench/modules/pipeline.txt)"
    [[ -f _build/default/bench/modules/pipeline.so ]]
}

stage_install() {
    configure_default
    rm -rf _build/prefix
    quietly make_in default install
    make_in default installcheck
}

stage_abi() {
    configure_default
    quietly bash abi/interface-test.sh
    make_in default abi-check
}

# 0.2.0's C examples that need no GPU, built against its own headers, run on this shared library.
# Outside CI, `make release-check RELEASE_ARCHIVE=FILE` takes a tar of its examples/ and include/.
stage_release() {
    local commit=6ee5ca5e448f956d3090ceba059da106f0fb6ecf archive=$root/_build/release-0.2.0.tar
    if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
        echo "Skipped: this clone lacks the commit of 0.2.0, $commit."
        echo "If it is shallow, \`git fetch --unshallow\` brings it."
        return "$stage_skipped"
    fi
    configure_default
    git archive -o "$archive" $commit examples include
    make_in default release-check RELEASE_ARCHIVE="$archive"
}

# check_with NAME FLAGS: the suite on the host backend, in a build with these compiler flags.
check_with() {
    configure_in "$1" --without-cuda --without-mpi --disable-static CFLAGS="-g1 $2" CXXFLAGS="-g1 $2"
    make_in "$1" check-programs
    # CUDA's headers may be on this machine's default path, which would hide a missing #ifdef.
    if grep -rlE --include='*.P*o' 'cuda_runtime|/cuda\.h|nvtx3' "_build/$1"; then
        echo "These objects include a CUDA header in a build without CUDA."
        return 1
    fi
    # Older sanitizer runtimes crash at random where the kernel randomises many address bits.
    local fixed_layout=(setarch "$(uname -m)" -R)
    "${fixed_layout[@]}" true 2>/dev/null || fixed_layout=()
    "${fixed_layout[@]}" make -s -C "_build/$1" -j"$jobs" check && return
    make_in "$1" check-failures
    return 1
}

stage_asan() {
    check_with asan "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
}

stage_tsan() {
    check_with tsan "-O1 -fsanitize=thread"
}

stage_coverage() {
    use_python_tools
    [[ ! -d _build/coverage ]] || find _build/coverage -name '*.gcda' -delete
    check_with coverage "-O0 --coverage -fprofile-update=atomic"
    echo "Lines of lib/ that ran, outside the CUDA backend:"
    gcovr --root . --filter lib/ --gcov-ignore-parse-errors all --txt - _build/coverage/lib
}

# Debian 12's qemu 7.2 takes seconds to reserve each range of addresses. That of Debian 13 does not,
# and is linked statically.
fetch_aarch64_tools() {
    sh build-aux/need-packages aarch64-linux-gnu-gcc=gcc-aarch64-linux-gnu \
        aarch64-linux-gnu-g++=g++-aarch64-linux-gnu &&
        fetch_debian qemu trixie "$(dpkg --print-architecture)" qemu-user ./usr/bin/qemu-aarch64 &&
        fetch_debian cunit-arm64 bookworm arm64 libcunit1-dev ./usr/include ./usr/lib
}

# The compiled tests and examples, on the host backend under qemu, with no need for binfmt_misc.
# A test starts its subprocesses through TEST_EMULATOR. Scripts are skipped, as are cases that call
# test_needs_no_emulator, and each reason is printed. qemu keeps the memory order of the machine
# that it runs on, so on x86 it cannot show a missing barrier.
stage_aarch64() {
    if ! fetch_aarch64_tools; then
        echo "Skipped: Debian's cross compilers, qemu-user or CUnit for arm64 could not be fetched."
        return "$stage_skipped"
    fi
    local cunit=$root/_build/cunit-arm64/usr
    configure_in aarch64 --host=aarch64-linux-gnu --without-cuda --without-mpi --disable-static \
        CFLAGS=-O1 CXXFLAGS=-O0 CUNIT_CFLAGS="-I$cunit/include" \
        CUNIT_LIBS="$cunit/lib/aarch64-linux-gnu/libcunit.a"
    quietly make_in aarch64 check-programs

    # The default CPU has SVE, which qemu is slow at.
    export TEST_EMULATOR=$root/_build/qemu/usr/bin/qemu-aarch64 QEMU_CPU=neoverse-n1 \
        QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    # libtool finds the program behind a wrapper script.
    local emulate="sh $root/build-aux/run-test $TEST_TIMEOUT ./libtool --mode=execute $TEST_EMULATOR"
    local why="a script runs on this machine, which cannot start aarch64 programs"
    local skip="sh -c 'echo skipped: not under an emulator: $why; exit 77'"
    make_in aarch64 check LOG_COMPILER="$emulate" {SH,PY}_LOG_COMPILER="$skip" || {
        make_in aarch64 check-failures
        return 1
    }
    grep -r --include='*.log' 'not under an emulator' _build/aarch64/{tests,examples,bench}
}

# The library builds and loads with toolkits in folders that the loader does not search, and serves
# a program from the default toolkit's nvcc.
stage_cuda12() {
    local version
    for version in 12.0 12.9; do
        fetch_cuda $version "$root/_build/toolkit-$version"
        configure_in cuda-$version --with-cuda="$root/_build/toolkit-$version" --without-mpi \
            --disable-static NVCC=no CFLAGS=-O0 LDFLAGS=-Wl,--no-undefined
        make_in cuda-$version tools/gpuctx-info
        readelf -d _build/cuda-$version/lib/.libs/libgpuctx.so | grep 'libcudart\.so\.12'
        GPUCTX_BACKEND=host quietly _build/cuda-$version/tools/gpuctx-info
    done
    configure_default
    GPUCTX_BACKEND=host KERNEL_COMPILER=$(default_nvcc) top_srcdir=$root \
        top_builddir=$root/_build/cuda-12.9 bash tests/install/runtimes.sh || (($? == stage_skipped))
}

# needs_glibc_at_most VERSION FILE...
needs_glibc_at_most() {
    local file newest
    for file in "${@:2}"; do
        newest=$(readelf -V "$file" | grep -oP 'Name: GLIBC_\K[\d.]+' | sort -V | tail -n 1)
        echo "$file needs glibc $newest"
        printf '%s\n' "$newest" "$1" | sort -VC
    done
}

# The library, the tools and the Python package need no symbol from after the oldest glibc.
stage_glibc() {
    local version=2.28 build=_build/glibc
    local sysroot=$root/_build/sysroot-$version/sysroot
    if [[ ! -d $sysroot ]] && ! command -v micromamba >/dev/null; then
        echo "Skipped: fetching glibc $version needs micromamba."
        return "$stage_skipped"
    fi
    fetch_sysroot $version "${sysroot%/*}"
    # Without -B, gcc prefers this machine's libc and start files even under --sysroot.
    local compiler="gcc --sysroot=$sysroot -B$sysroot/usr/lib64"
    # gcc's own libgcc_s needs this machine's glibc. Our objects must still find every symbol.
    configure_in glibc --without-mpi --disable-static NVCC=no CC="$compiler" CFLAGS=-O0 \
        LDFLAGS="-Wl,--no-undefined -Wl,--allow-shlib-undefined"
    make_in glibc lib/libgpuctx.la tools/gpuctx-info tools/gpuctx-replay
    readelf -d $build/lib/.libs/libgpuctx.so | grep libcudart || echo "The CUDA backend is left out."

    use_python_tools
    rm -rf $build/wheel
    CC=$compiler CFLAGS="-O0 -Wall -Wextra -Wconversion -Werror" pip install -q \
        --disable-pip-version-check --config-settings cuda=none --target $build/wheel .
    needs_glibc_at_most $version $build/lib/.libs/libgpuctx.so $build/tools/.libs/gpuctx-* \
        $build/wheel/gpuctx/*.so*
}

# The manylinux wheel passes auditwheel and, once installed, the package's tests on the host backend.
stage_wheel() {
    if ! command -v micromamba >/dev/null; then
        echo "Skipped: fetching glibc 2.28 needs micromamba."
        return "$stage_skipped"
    fi
    use_python_tools
    rm -rf _build/wheelhouse
    CFLAGS="-Wall -Wextra -Wconversion -Werror" python -B python/builder/manylinux.py -w _build/wheelhouse
    fetch_wheels wheel _build/wheelhouse/gpuctx-*-manylinux_2_28_*.whl
    [[ -f _build/wheel/gpuctx/cudart.txt ]]
    PYTHONPATH=$root/_build/wheel python -B -m pytest -q -rs -p no:cacheprovider \
        python/tests/test_{wheel,package}.py
}

# torch_build EXPRESSION: prints its value, with the names of gpuctx/_torch_build.py at hand.
torch_build() {
    python -B -c "from gpuctx._torch_build import *; print($1)"
}

# The package builds its allocator as it would for a user, but with a stricter compiler, against the
# oldest and the newest PyTorch.
stage_torch() {
    use_python_tools
    local build=$root/_build/torch folder status=0
    rm -rf "$build"
    CFLAGS=-O0 pip install -q --disable-pip-version-check --config-settings cuda=none \
        --target "$build/packages" . 'nvidia-cuda-'{runtime,crt}'==13.0.*'
    export PYTHONPATH=$build/packages XDG_CACHE_HOME=$build/cache
    export CXX="g++ -Wall -Wextra -Wconversion -Werror -Wl,-z,defs"
    fetch_c10 torch/newest torch
    # clang-tidy 14 crashes on this source, so here it is the one from requirements.txt.
    # shellcheck disable=SC2046  # a list of words
    quietly clang-tidy --quiet python/native/torch/*.cpp -- -Iinclude -Ipython/native \
        $(torch_build "*compiler_flags(Path('$build/newest/torch'), '13')") &
    fetch_c10 torch/oldest torch==2.11.0
    for folder in "$build"/{oldest,newest}/torch; do
        grep -A 1 'define TORCH_VERSION ' "$folder/include/torch/headeronly/version.h"
        torch_build "allocator_library(Path('$folder'), '$folder', '13', str)" || status=1
    done
    ((status == 0)) || cat "$build"/cache/gpuctx/failure.log
    wait $! && return $status
}

# The other stages have run the suite and compiled the kernels, so these builds leave most of that
# out. That the tarball lacks no file is checked directly.
stage_dist() {
    configure_default
    local flags tests="tests/options/sources tests/install/shared.sh"
    for flags in --without-cuda "NVCC=no --disable-static"; do
        quietly make_in default distcheck DISTCHECK_CONFIGURE_FLAGS="$flags CFLAGS=-O0" \
            TESTS="$tests" check_PROGRAMS=tests/options/sources
        echo "distcheck passes with $flags"
    done
    if git ls-files -- ':!.*' ':!*/.*' |
        grep -vxFf <(tar -tf _build/default/libgpuctx-*.tar.gz | cut -d/ -f2-); then
        echo "The tarball lacks these files. Add them to EXTRA_DIST."
        return 1
    fi
}
