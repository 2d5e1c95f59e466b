# The stages that get the library as a user does, outside the checkout.
# shellcheck shell=bash

# Unpacks the release tarball in a new folder, $work, and goes into the sources.
enter_tarball() {
    configure_default
    quietly make_in default dist
    version=$(make_variables '$(VERSION)')
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    tar -xf "_build/default/libgpuctx-$version.tar.gz" -C "$work"
    cd "$work/libgpuctx-$version" || return
}

# check_package PREFIX LIBDIR CUDA-FOLDER
check_package() {
    top_srcdir=$root VERSION=$version bash "$root/tests/install/packaged.sh" "$@"
}

apt_as_root() {
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=120 "$@"
}

# The packages are installed on this machine, and purged however the stage ends. Debian 12 has no
# CUDA 12, so they are built with the profile for a toolkit of one's own.
stage_debian() {
    sh build-aux/need-packages /usr/share/build-essential=build-essential dh=debhelper help2man=help2man
    configure_default
    CUDA_HOME=$(make_variables '$(CUDA_ROOT)')
    if [[ -z $CUDA_HOME ]]; then
        CUDA_HOME=$root/_build/toolkit-12.9
        fetch_cuda 12.9 "$CUDA_HOME"
    fi
    export CUDA_HOME DEB_BUILD_OPTIONS=noautodbgsym
    enter_tarball
    quietly dpkg-buildpackage -b --no-sign -J"$jobs" -Ppkg.libgpuctx.own-cuda

    trap 'rm -rf "$work"; cd "$root"; apt_as_root purge libgpuctx{0,-dev,-tools,-doc}' EXIT
    apt_as_root install --reinstall --no-install-recommends "$work"/*.deb
    check_package /usr "/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" "$CUDA_HOME"
}

stage_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "Skipped: fetching rattler-build needs micromamba."
        return "$stage_skipped"
    fi
    local tools=$root/_build/rattler-build
    [[ -x $tools/bin/rattler-build ]] ||
        micromamba create -qy -p "$tools" -c conda-forge rattler-build
    enter_tarball
    PATH=$tools/bin:$PATH CPU_COUNT=$jobs quietly rattler-build build -r packaging/conda \
        -c conda-forge --output-dir ../channel
    # A cache of its own, or a package from an earlier run could pass for this one.
    CONDA_PKGS_DIRS=$work/cache micromamba create -qy -p "$work/env" -c "$work/channel" \
        -c conda-forge libgpuctx
    check_package "$work/env" "$work/env/lib" "$work/env"
}

stage_cmake() {
    sh build-aux/need-packages ninja=ninja-build
    configure_default
    top_srcdir=$root VERSION=$(make_variables '$(VERSION)') bash tests/install/from-git.sh "$(default_nvcc)"
}
