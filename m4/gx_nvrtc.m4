# GX_NVRTC
# Finds NVRTC, which one example needs. It also loads its kernel with calls from CUDA 12.8.
AC_DEFUN([GX_NVRTC], [
AC_REQUIRE([GX_CUDA])
gx_have_nvrtc=no
AS_IF([test $gx_have_cuda = yes], [
  GX_CHECK_LINK([NVRTC 12.8 or later], [$CUDA_CPPFLAGS], [$CUDA_LIBS -lnvrtc], [
#include <cuda_runtime_api.h>
#include <nvrtc.h>], [nvrtcDestroyProgram(0); return cudaLibraryUnload(0);], [gx_have_nvrtc])
])
AS_IF([test $gx_have_nvrtc = yes], [NVRTC_LIBS=-lnvrtc NVRTC_INCLUDE_DIR=$gx_cuda_include])
AC_SUBST([NVRTC_LIBS])
AC_SUBST([NVRTC_INCLUDE_DIR])
AM_CONDITIONAL([HAVE_NVRTC], [test $gx_have_nvrtc = yes])
])
