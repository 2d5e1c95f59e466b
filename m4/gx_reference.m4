# GX_REFERENCE
# Decides where the man pages and the HTML reference come from: the tarball, Doxygen or nowhere.
AC_DEFUN([GX_REFERENCE], [
AC_ARG_VAR([DOXYGEN], [Doxygen, for the reference of a git clone; "no" leaves that out])
AS_IF([test -d "$srcdir/reference/shipped"], [
  gx_reference=shipped
  gx_reference_summary="man pages and HTML, from the tarball"
], [
  AC_CHECK_PROG([DOXYGEN], [doxygen], [doxygen], [no])
  AS_IF([test "$DOXYGEN" != no], [
    gx_reference=built
    gx_reference_summary="man pages and HTML, by $DOXYGEN"
  ], [
    gx_reference=none
    gx_reference_summary="no man pages or HTML: they need Doxygen"
  ])
])
AM_CONDITIONAL([HAVE_REFERENCE], [test $gx_reference != none])
AM_CONDITIONAL([BUILD_REFERENCE], [test $gx_reference = built])

dnl Autoconf's default would put the HTML among the manual's files.
AS_IF([test "$htmldir" = '${docdir}'], [htmldir='${docdir}/html'])
])
