# For FetchContent and add_subdirectory: has Autotools build the shared library, as gpuctx::gpuctx.
cmake_minimum_required(VERSION 3.21)
project(gpuctx LANGUAGES C)
include(ExternalProject)

option(GPUCTX_CUDA "Build libgpuctx's CUDA backend, and not only its host backend" ON)
set(cuda --without-cuda)
if(GPUCTX_CUDA)
  find_package(CUDAToolkit 12.0 REQUIRED)
  get_filename_component(toolkit "${CUDAToolkit_BIN_DIR}" DIRECTORY)
  set(cuda "--with-cuda=${toolkit}")
endif()
set(options "${cuda}" --disable-static --without-mpi NVCC=no
  "CC=${CMAKE_C_COMPILER}" "CFLAGS=-g -O2 ${CMAKE_C_FLAGS}")

# Objects do not depend on the options, so each set of them has a folder of its own.
string(MD5 key "${options}")
set(build "${PROJECT_BINARY_DIR}/${key}")
set(soname libgpuctx.so.0)

find_program(GPUCTX_MAKE NAMES gmake make REQUIRED)
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
ExternalProject_Add(gpuctx_build
  SOURCE_DIR "${PROJECT_SOURCE_DIR}"
  BINARY_DIR "${build}"
  CONFIGURE_COMMAND autoreconf --install <SOURCE_DIR>
  COMMAND <SOURCE_DIR>/configure --quiet ${options}
  # An outer make's job server does not reach this one.
  BUILD_COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS
    "${GPUCTX_MAKE}" -s -j${cores} lib/libgpuctx.la
  # libtool's file of this name is a link, which a project's install() would leave dangling.
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different lib/.libs/${soname} ${soname}
  BUILD_ALWAYS TRUE
  BUILD_BYPRODUCTS "${build}/${soname}"
  INSTALL_COMMAND "")

add_library(gpuctx::gpuctx SHARED IMPORTED GLOBAL)
set_target_properties(gpuctx::gpuctx PROPERTIES
  IMPORTED_LOCATION "${build}/${soname}"
  IMPORTED_SONAME ${soname}
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
add_dependencies(gpuctx::gpuctx gpuctx_build)
