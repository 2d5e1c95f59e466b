# GX_CUDA_TRY(ROOT)
# Sets gx_have_cuda, and the CUDA_* variables if ROOT holds a runtime of version 12.0 or later.
AC_DEFUN([GX_CUDA_TRY], [
for gx_prefix in "$1" "$1"/targets/*; do
  test -f "$gx_prefix/include/cuda_runtime_api.h" || continue
  for gx_libdir in "$gx_prefix/lib64" "$gx_prefix/lib" "$gx_prefix"/lib/*-linux-gnu; do
    # NVIDIA's Python packages have only the versioned name.
    for gx_cudart in "$gx_libdir"/libcudart.so*; do break; done
    test -f "$gx_cudart" || continue
    case $gx_cudart in
      *.so) gx_cudart_flag=-lcudart ;;
      *) gx_cudart_flag=-l:${gx_cudart##*/} ;;
    esac
    if test "$gx_prefix" = /usr; then
      gx_cppflags= gx_ldflags=
    else
      gx_cppflags="-isystem $gx_prefix/include"
      gx_ldflags="-L$gx_libdir -Wl,-rpath,$gx_libdir"
    fi
    GX_TRY_LINK([$gx_cppflags], [$gx_ldflags $gx_cudart_flag], [
#include <cuda.h>
#include <cuda_runtime_api.h>
#if CUDART_VERSION < 12000
#error CUDA is older than 12.0
#endif], [int count; return cudaGetDeviceCount(&count);], [gx_have_cuda])
    if test $gx_have_cuda = yes; then
      CUDA_ROOT=$1
      gx_cuda_include=$gx_prefix/include
      CUDA_CPPFLAGS=$gx_cppflags
      CUDA_LIBS="$gx_ldflags $gx_cudart_flag"
      CUDA_RUNTIME=$gx_cudart
      break 2
    fi
  done
done
])

# GX_CUDA
# Finds the CUDA runtime and the optional parts of the toolkit.
AC_DEFUN([GX_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
  [use the CUDA toolkit in DIR; --without-cuda builds the host backend alone @<:@default: search@:>@])],
  [], [with_cuda=auto])
AC_ARG_VAR([CUDA_HOME], [where to look for the CUDA toolkit first])

AC_MSG_CHECKING([for CUDA 12.0 or later])
gx_have_cuda=no gx_have_cublas=no
dnl The environment may have any of these.
CUDA_ROOT= CUDA_CPPFLAGS= CUDA_LIBS= CUDA_RUNTIME= CUBLAS_LIBS= GX_DEFINES=
AS_CASE([$with_cuda],
  [no], [set --],
  [yes|auto], [
    gx_nvcc_path=$(readlink -f "$(command -v "${NVCC:-nvcc}")" 2>/dev/null)
    set -- "$CUDA_HOME" "${gx_nvcc_path%/bin/*}" /usr/local/cuda /opt/cuda /usr],
  [set -- "$(cd "$with_cuda" 2>/dev/null && pwd)"])
for gx_root; do
  test -n "$gx_root" || continue
  GX_CUDA_TRY([$gx_root])
  test $gx_have_cuda = no || break
done
AC_MSG_RESULT([${CUDA_ROOT:-no}])

AS_IF([test $gx_have_cuda = yes], [
  gx_cuda_summary=$CUDA_ROOT
  GX_DEFINES=-DGX_HAVE_CUDA=1
  dnl By full path: another toolkit's NVTX may be on the default one, and versions do not mix.
  GX_CHECK_LINK([NVTX], [$CUDA_CPPFLAGS], [-ldl], [
#include "$gx_cuda_include/nvtx3/nvToolsExt.h"
#include "$gx_cuda_include/nvtx3/nvToolsExtCuda.h"], [nvtxRangePop();], [gx_have_nvtx])
  GX_CHECK_LINK([NVTX memory annotations], [$CUDA_CPPFLAGS], [-ldl], [
#include "$gx_cuda_include/nvtx3/nvToolsExtMem.h"], [nvtxMemHeapUnregister(0, 0);], [gx_have_nvtx_mem])
  GX_CHECK_LINK([cuBLAS], [$CUDA_CPPFLAGS], [$CUDA_LIBS -lcublas], [
#include <cublas_v2.h>], [cublasDestroy(0);], [gx_have_cublas])
  test $gx_have_nvtx = no || GX_DEFINES="$GX_DEFINES -DGX_HAVE_NVTX=1"
  test $gx_have_nvtx_mem = no || GX_DEFINES="$GX_DEFINES -DGX_HAVE_NVTX_MEM=1"
  test $gx_have_cublas = no || CUBLAS_LIBS=-lcublas
], [test "$with_cuda" = no || test "$with_cuda" = auto], [
  gx_cuda_summary="no: the host backend only"
], [
  AC_MSG_ERROR([--with-cuda=$with_cuda: found no cuda_runtime_api.h with a libcudart.so of version 12.0 or later.
Name the toolkit's directory with --with-cuda=DIR, or build the host backend alone with --without-cuda.])
])

AC_SUBST([CUDA_ROOT])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LIBS])
AC_SUBST([CUDA_RUNTIME])
AC_SUBST([CUBLAS_LIBS])
AC_SUBST([GX_DEFINES])
AM_CONDITIONAL([HAVE_CUDA], [test $gx_have_cuda = yes])
AM_CONDITIONAL([HAVE_CUBLAS], [test $gx_have_cublas = yes])
])
