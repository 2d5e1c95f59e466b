# GX_NVCC_TRY(FLAGS)
# A shell condition: nvcc compiles a kernel with FLAGS. What it said is left in gx_nvcc_output.
AC_DEFUN([GX_NVCC_TRY], [{
echo '__global__ void kernel(void) {}' >conftest.cu
gx_nvcc_output=$($NVCC -std=c++17 $1 $NVCCFLAGS -c conftest.cu -o conftest.o 2>&1)
gx_nvcc_status=$?
AS_ECHO(["$NVCC $1 $NVCCFLAGS: status $gx_nvcc_status: $gx_nvcc_output"]) >&AS_MESSAGE_LOG_FD
rm -f conftest.cu conftest.o
test $gx_nvcc_status = 0
}])

# GX_NVCC
# Finds the compiler for the kernels of examples, tests and benchmarks. The library has none.
AC_DEFUN([GX_NVCC], [
AC_REQUIRE([GX_CUDA])
AC_ARG_VAR([NVCC], [CUDA compiler, or "no" to build no kernels])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags @<:@-O2@:>@])
AC_ARG_WITH([cuda-arch], [AS_HELP_STRING([--with-cuda-arch=ARCH],
  [nvcc's -arch for kernels @<:@default: native if there is a GPU, else nvcc's own@:>@])])
: "${NVCCFLAGS=-O2}"

gx_have_nvcc=no gx_nvcc_summary=no
AS_IF([test $gx_have_cuda = yes && test "$NVCC" != no], [
  AC_PATH_PROG([NVCC], [nvcc], [no], [$CUDA_ROOT/bin])
])
AS_IF([test $gx_have_cuda = yes && test "$NVCC" != no], [
  AC_MSG_CHECKING([whether nvcc compiles kernels])
  NVCC_ARCH=-arch=${with_cuda_arch:-native}
  AS_IF([GX_NVCC_TRY([$NVCC_ARCH])], [gx_have_nvcc=yes])
  AS_IF([test -n "$with_cuda_arch"], [
    AS_IF([test $gx_have_nvcc = no],
      [AC_MSG_ERROR([nvcc cannot compile with $NVCC_ARCH: $gx_nvcc_output])])
  ], [test $gx_have_nvcc = no], [
    NVCC_ARCH=
    AS_IF([GX_NVCC_TRY([])], [gx_have_nvcc=yes])
  ], [
    # With no GPU nvcc warns and takes its default, whose PTX runs on any later card.
    test -z "$gx_nvcc_output" || NVCC_ARCH=
  ])
  AC_MSG_RESULT([$gx_have_nvcc])
  AS_IF([test $gx_have_nvcc = yes], [gx_nvcc_summary="$NVCC $NVCC_ARCH"],
    [gx_nvcc_summary="no: $NVCC fails, see config.log"])
])
AC_SUBST([NVCC_ARCH])
AM_CONDITIONAL([HAVE_NVCC], [test $gx_have_nvcc = yes])
])
