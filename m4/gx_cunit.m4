# GX_CUNIT
# Finds CUnit, which only `make check` needs.
AC_DEFUN([GX_CUNIT], [
AC_ARG_VAR([CUNIT_CFLAGS], [compiler flags for CUnit])
AC_ARG_VAR([CUNIT_LIBS], [linker flags for CUnit @<:@-lcunit@:>@])
: "${CUNIT_CFLAGS=$(pkg-config --cflags cunit 2>/dev/null)}"
: "${CUNIT_LIBS=$(pkg-config --libs cunit 2>/dev/null || echo -lcunit)}"
GX_CHECK_LINK([CUnit], [$CUNIT_CFLAGS], [$CUNIT_LIBS], [
#include <CUnit/CUnit.h>], [CU_initialize_registry();], [gx_have_cunit])
AM_CONDITIONAL([HAVE_CUNIT], [test $gx_have_cunit = yes])
])
