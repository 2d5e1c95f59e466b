# GX_NCCL_TRY(ROOT)
# Sets gx_have_nccl, and the NCCL_* variables if ROOT holds an NCCL that can register buffers.
AC_DEFUN([GX_NCCL_TRY], [
for gx_libdir in "$1/lib64" "$1/lib" "$1"/lib/*-linux-gnu; do
  # NVIDIA's Python package has only the versioned name.
  test -f "$1/include/nccl.h" && test -f "$gx_libdir/libnccl.so.2" || continue
  gx_cppflags= gx_ldflags=
  if test "$1" != /usr; then
    gx_cppflags="-isystem $1/include"
    gx_ldflags="-L$gx_libdir -Wl,-rpath,$gx_libdir"
  fi
  GX_TRY_LINK([$gx_cppflags $CUDA_CPPFLAGS], [$gx_ldflags -l:libnccl.so.2 $CUDA_LIBS], [
#include <nccl.h>], [return ncclCommRegister(0, 0, 0, 0);], [gx_have_nccl])
  if test $gx_have_nccl = yes; then
    gx_nccl_summary=$1
    NCCL_CPPFLAGS=$gx_cppflags
    NCCL_LIBS="$gx_ldflags -l:libnccl.so.2"
    break
  fi
done
])

# GX_NCCL
# Finds NCCL, which one example needs.
AC_DEFUN([GX_NCCL], [
AC_REQUIRE([GX_CUDA])
AC_ARG_WITH([nccl], [AS_HELP_STRING([--with-nccl@<:@=DIR@:>@],
  [build the NCCL example with DIR/include/nccl.h and DIR/lib/libnccl.so.2 @<:@default: search@:>@])],
  [], [with_nccl=auto])

AC_MSG_CHECKING([for NCCL 2.19 or later])
gx_have_nccl=no gx_nccl_summary=no
AS_CASE([$gx_have_cuda,$with_nccl],
  [no,*|*,no], [set --],
  [*,yes|*,auto], [set -- "${gx_cuda_include%/include}" /usr/local /usr],
  [set -- "$(cd "$with_nccl" 2>/dev/null && pwd)"])
for gx_root; do
  test -n "$gx_root" || continue
  GX_NCCL_TRY([$gx_root])
  test $gx_have_nccl = no || break
done
AC_MSG_RESULT([$gx_nccl_summary])

AS_IF([test $gx_have_nccl = no && test "$with_nccl" != no && test "$with_nccl" != auto], [
  AC_MSG_ERROR([--with-nccl=$with_nccl: found no include/nccl.h with a lib/libnccl.so.2 of version 2.19 or later.
NCCL also needs CUDA. Name its directory with --with-nccl=DIR, or leave the option out.])
])
AC_SUBST([NCCL_CPPFLAGS])
AC_SUBST([NCCL_LIBS])
AM_CONDITIONAL([HAVE_NCCL], [test $gx_have_nccl = yes])
])
