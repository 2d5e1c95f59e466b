# GX_MPI
# Finds MPI, which one example needs.
AC_DEFUN([GX_MPI], [
AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [do not build the MPI example])])
AC_ARG_VAR([MPI_CFLAGS], [compiler flags for MPI])
AC_ARG_VAR([MPI_LIBS], [linker flags for MPI])
AC_ARG_VAR([MPIRUN], [MPI launcher])
gx_have_mpi=no
AS_IF([test "$with_mpi" != no], [
  AC_PATH_PROGS([MPIRUN], [mpirun mpiexec], [no])
  : "${MPI_CFLAGS=$(mpicc --showme:compile 2>/dev/null || pkg-config --cflags mpi 2>/dev/null)}"
  : "${MPI_LIBS=$(mpicc --showme:link 2>/dev/null || pkg-config --libs mpi 2>/dev/null)}"
  AS_IF([test "$MPIRUN" != no], [GX_CHECK_LINK([MPI], [$MPI_CFLAGS], [$MPI_LIBS], [
#include <mpi.h>], [MPI_Finalize();], [gx_have_mpi])])
])
AS_IF([test "$with_mpi" = yes && test $gx_have_mpi = no],
  [AC_MSG_ERROR([--with-mpi: found no MPI; set MPI_CFLAGS, MPI_LIBS and MPIRUN])])
AM_CONDITIONAL([HAVE_MPI], [test $gx_have_mpi = yes])
])
