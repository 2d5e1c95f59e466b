# GX_TRY_LINK(CPPFLAGS, LIBS, PROLOGUE, BODY, VARIABLE)
# Sets VARIABLE to yes or no: whether the program links with these flags added.
AC_DEFUN([GX_TRY_LINK], [
gx_saved_cppflags=$CPPFLAGS
gx_saved_libs=$LIBS
CPPFLAGS="$1 $CPPFLAGS"
LIBS="$2 $LIBS"
AC_LINK_IFELSE([AC_LANG_PROGRAM([[$3]], [[$4]])], [$5=yes], [$5=no])
CPPFLAGS=$gx_saved_cppflags
LIBS=$gx_saved_libs
])

# GX_CHECK_LINK(WHAT, CPPFLAGS, LIBS, PROLOGUE, BODY, VARIABLE)
# The same, reported as "checking for WHAT".
AC_DEFUN([GX_CHECK_LINK], [
AC_MSG_CHECKING([for $1])
GX_TRY_LINK([$2], [$3], [$4], [$5], [$6])
AC_MSG_RESULT([$$6])
])
