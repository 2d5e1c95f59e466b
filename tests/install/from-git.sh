#!/bin/bash
# Usage: from-git.sh [NVCC]
# The manual's FetchContent block builds the last commit of this clone.
. "$top_srcdir/tests/install/cases.bash"
KERNEL_COMPILER=${1:-}
toolkit=${KERNEL_COMPILER%/bin/*}
export GPUCTX_BACKEND=host
unset LD_LIBRARY_PATH
commit=$(git -C "$top_srcdir" rev-parse HEAD) || exit 99
mkdir "$work/project" && cd "$work/project" || exit 99
cp "$top_srcdir"/{tests/install/consumer.c,examples/readme.cu} .

snippet=$(sed -n '/^include(FetchContent)$/,/^```$/{/^```/!p}' "$top_srcdir/docs/building.md")
snippet=${snippet/ URL / file://$top_srcdir }
cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.21)
project(user \${LANGUAGES})
add_executable(program consumer.c)
${snippet/ COMMIT/ $commit}
install(IMPORTED_RUNTIME_ARTIFACTS gpuctx::gpuctx DESTINATION lib)
if(CMAKE_CUDA_COMPILER)
  add_executable(readme readme.cu)
  target_link_libraries(readme PRIVATE gpuctx::gpuctx)
endif()
END

# Left to itself, configure would take this toolkit, and the library's run path would show it.
export CUDA_HOME=$work/not-the-projects
ln -s "${toolkit:-/}" "$CUDA_HOME"

# builds FOLDER GENERATOR OPTION...
builds() {
    cmake -B "$1" -G "$2" -DLANGUAGES=C -DCMAKE_C_FLAGS="-O0 -g0" "${@:3}" &&
        cmake --build "$1" --parallel && [[ $("$1/program") == "$VERSION" ]]
}

# library_of FOLDER: its dynamic section, if the program loads one that was built there.
library_of() {
    readelf -d "$(ldd "$1/program" | grep -oP "=> \K\S*/project/$1/\S*libgpuctx\S*")"
}

has_the_projects_cuda() {
    library_of "$1" >dynamic && grep libcudart dynamic && ! grep -F "$CUDA_HOME" dynamic
}

has_no_cuda() {
    library_of "$1" >dynamic && ! grep libcudart dynamic
}

links_nothing_again() {
    touch before && cmake --build "$1" && [[ -x $1/program && ! $1/program -nt before ]]
}

installs_the_library() {
    cmake --install "$1" --prefix installed && [[ -f installed/lib/libgpuctx.so.0 ]]
}

refuses_without_a_toolkit() {
    ! cmake -B refused -DLANGUAGES=C -DCMAKE_FIND_ROOT_PATH="$work/absent" \
        -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY}=ONLY >refusal 2>&1 &&
        grep -iE 'could not find (CUDAToolkit|nvcc)' refusal
}

try_kernel "make, a C project" builds make "Unix Makefiles" -DCUDAToolkit_ROOT="$toolkit"
try_kernel "make: the project's toolkit" has_the_projects_cuda make
try_kernel "make: a second build links nothing" links_nothing_again make
try_kernel "Ninja, a CUDA project" builds ninja Ninja -DLANGUAGES="C;CUDA" \
    -DCMAKE_CUDA_COMPILER="$KERNEL_COMPILER" -DCMAKE_CUDA_ARCHITECTURES=75
try_kernel "Ninja: the project's toolkit" has_the_projects_cuda ninja
try "GPUCTX_CUDA=OFF" builds host Ninja -DGPUCTX_CUDA=OFF
try "GPUCTX_CUDA=OFF: no CUDA runtime" has_no_cuda host
try "Ninja: a second build links nothing" links_nothing_again host
try "the project can install the library" installs_the_library host
try "no toolkit is an error" refuses_without_a_toolkit
finish
