# What the stages need beyond ./bootstrap's own packages.
# shellcheck shell=bash

# Shared machines stall. Only the tests' time-outs stretch.
export TEST_TIME_SCALE=${TEST_TIME_SCALE:-4} TEST_TIMEOUT=${TEST_TIMEOUT:-900}
export LOCPATH=$root/_build/locales

install_system_packages() {
    sh build-aux/need-packages gcc=gcc g++=g++ make=make git=git python3=python3 cmake=cmake \
        pkg-config=pkg-config CUnit/CUnit.h=libcunit1-dev mpirun=openmpi-bin \
        /usr/include/"$(uname -m)"-linux-gnu/openmpi/mpi.h=libopenmpi-dev \
        /usr/share/i18n/locales/tr_TR=locales abidw=abigail-tools shellcheck=shellcheck \
        clang-format-14=clang-format-14 clang-tidy-14=clang-tidy-14 unzip=unzip doxygen=doxygen
    ./bootstrap
    # For the test that options ignore the locale.
    mkdir -p "$LOCPATH"
    [[ -d $LOCPATH/tr_TR.UTF-8 ]] || localedef -i tr_TR -f UTF-8 "$LOCPATH/tr_TR.UTF-8"
}

# Puts the pinned Python tools first on PATH.
use_python_tools() {
    local venv=$root/_build/venv
    if ! cmp -s .ci/requirements.txt "$venv/requirements.txt"; then
        python3 -c 'import ensurepip' 2>/dev/null ||
            sh build-aux/need-packages python3-ensurepip=python3-venv
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install -q --disable-pip-version-check -r .ci/requirements.txt
        cp .ci/requirements.txt "$venv"
    fi
    PATH=$venv/bin:$PATH
}

# fetch_cuda VERSION DIR: headers and runtime, from conda-forge or else from NVIDIA's wheels.
fetch_cuda() {
    [[ ! -f $2/fetched ]] || return 0
    local packages=("cuda-cudart-dev=$1" "cuda-crt-dev_linux-64=$1" "cuda-nvtx-dev=$1")
    [[ $1 != 12.0 ]] || packages=("cuda-cudart-dev=$1" "cuda-nvcc-dev_linux-64=$1")
    rm -rf "$2"
    if ! { command -v micromamba && micromamba create -qy -p "$2" -c conda-forge "${packages[@]}"; }; then
        use_python_tools
        pip install -q --disable-pip-version-check --target "$2/wheels" \
            "nvidia-"{cuda-runtime,cuda-nvcc,nvtx}"-cu12==$1.*"
        cp -r "$2"/wheels/nvidia/*/include "$2/wheels/nvidia/cuda_runtime/lib" "$2"
    fi
    touch "$2/fetched"
}

# fetch_wheels NAME REQUIREMENT: the newest that meets it, with what that needs, in _build/NAME.
fetch_wheels() {
    use_python_tools
    rm -rf "_build/$1"
    pip install -q --disable-pip-version-check --target "_build/$1" "$2"
}

# fetch_c10 NAME REQUIREMENT: of that PyTorch, only what the allocator is built with, in _build/NAME.
fetch_c10() {
    use_python_tools
    rm -rf "_build/$1"
    pip download -q --disable-pip-version-check --no-cache-dir --no-deps -d "_build/$1" "$2"
    unzip -q "_build/$1"/*.whl -d "_build/$1" \
        'torch/include/c10/*' 'torch/include/torch/headeronly/*' 'torch/lib/libc10*.so'
    rm "_build/$1"/*.whl
}

# fetch_sysroot VERSION DIR: that glibc's headers and libraries, from conda-forge, as DIR/sysroot.
fetch_sysroot() {
    [[ ! -d $2/sysroot ]] || return 0
    local platform=linux-64
    [[ $(uname -m) == x86_64 ]] || platform=linux-$(uname -m)
    rm -rf "$2"
    micromamba create -qy -p "$2" -c conda-forge "sysroot_$platform=$1"
    ln -s "$2"/*-conda-linux-gnu/sysroot "$2/sysroot"
}

# The one that this machine uses.
debian_mirror() {
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sort -u | head -n 1
}

# fetch_debian NAME SUITE ARCHITECTURE PACKAGE PATH...: those files of it, in _build/NAME. apt keeps
# its lists there too, so that this machine gets no new source or architecture.
fetch_debian() {
    local folder=$root/_build/$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    [[ ! -f $folder/fetched ]] || return 0
    rm -rf "$folder"
    mkdir -p "$folder/apt/partial"
    echo "deb [signed-by=$keyring] $(debian_mirror) $2 main" >"$folder/apt.list"
    local apt=(apt-get -qq -o Acquire::Retries=3 -o Acquire::Languages=none
        -o APT::Architecture="$3" -o APT::Architectures="$3"
        -o Dir::Etc::SourceList="$folder/apt.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$folder/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt")
    sh build-aux/need-packages $keyring=debian-archive-keyring &&
        (cd "$folder" && "${apt[@]}" update && quietly "${apt[@]}" download "$4" &&
            dpkg --fsys-tarfile ./*.deb | tar -x "${@:5}" && rm -r apt ./*.deb && touch fetched)
}

# quietly COMMAND...: shows the output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output"
    return 1
}

# configure_in NAME OPTION...: configures _build/NAME, unless that is done.
configure_in() {
    mkdir -p "_build/$1"
    [[ -f _build/$1/Makefile ]] ||
        (cd "_build/$1" && quietly ../../configure --enable-werror "${@:2}")
}

# The build of the check stage, which others reuse.
configure_default() {
    configure_in default --prefix="$root/_build/prefix"
}

# make_in NAME ARGUMENT...
make_in() {
    make -s -C "_build/$1" -j"$jobs" "${@:2}"
}

# make_variables TEXT: what the default build's Makefile expands it to.
make_variables() {
    quietly make_in default Makefile
    make_in default --eval "expand: ; @echo $1" expand srcdir="$root"
}

# The default build's nvcc, or nothing.
default_nvcc() {
    make_variables '$(if $(NVCC_COMPILE),$(NVCC))'
}
