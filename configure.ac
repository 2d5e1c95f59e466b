AC_PREREQ([2.69])
AC_INIT([libgpuctx], [0.3.0])
AC_CONFIG_SRCDIR([include/gpuctx/gpuctx.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
dnl The Makefile needs GNU make.
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT
AM_CONDITIONAL([BUILD_SHARED], [test "$enable_shared" = yes])
AM_CONDITIONAL([BUILD_STATIC], [test "$enable_static" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AM_CONDITIONAL([WERROR], [test "$enable_werror" = yes])

GX_CUDA
GX_NVCC
GX_NVRTC
GX_CUNIT
GX_MPI
GX_NCCL
GX_REFERENCE
dnl Otherwise automake takes this variable of tests/support for a typo.
AC_SUBST([TEST_LDFLAGS])
AC_ARG_VAR([PYTHON], [Python 3 interpreter, for tests and benchmarks])
AC_PATH_PROG([PYTHON], [python3], [false])
AM_CONDITIONAL([HAVE_PYTHON], [test "$PYTHON" != false])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([libgpuctx $PACKAGE_VERSION
  CUDA     $gx_cuda_summary
  kernels  $gx_nvcc_summary
  cuBLAS   $gx_have_cublas
  NVRTC    $gx_have_nvrtc
  MPI      $gx_have_mpi
  NCCL     $gx_nccl_summary
  CUnit    $gx_have_cunit
  pages    $gx_reference_summary])
