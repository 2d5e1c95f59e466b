# One Makefile for the whole tree. Each folder adds to these variables in its own fragment.
ACLOCAL_AMFLAGS = -I m4
AM_MAKEFLAGS = --no-print-directory

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
EXTRA_LIBRARIES =
EXTRA_LTLIBRARIES =
check_DATA =
TESTS =
CLEANFILES = $(EXTRA_PROGRAMS) $(EXTRA_LIBRARIES) $(EXTRA_LTLIBRARIES)
CLEAN_DIRS =
EXTRA_DIST = README.md CHANGELOG.md bootstrap build-aux/need-packages

# No package macros: the sources need only GX_DEFINES.
DEFS =
AM_CPPFLAGS = -D_GNU_SOURCE $(GX_DEFINES) -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/tests \
	$(CUDA_CPPFLAGS) $(CUNIT_CFLAGS)
WARNINGS = -Wall -Wextra -Wconversion
if WERROR
WARNINGS += -Werror
endif
AM_CFLAGS = -std=c11 -pthread $(WARNINGS)
AM_CXXFLAGS = -std=c++17 -pthread $(WARNINGS)

# Headers and manual pages are found, not listed.
source_files = $(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/,$(1))))
gpuctxincludedir = $(includedir)/gpuctx
gpuctxinclude_HEADERS = $(call source_files,include/gpuctx/*.h include/gpuctx/*.hpp include/gpuctx/*.cuh)
private_dirs = lib/* lib/backend/* tests/* examples examples/* bench bench/* tools tools/*
EXTRA_DIST += $(call source_files,$(foreach dir,$(private_dirs),$(dir)/*.h $(dir)/*.hpp \
	$(dir)/*.cuh) docs/*)

# Both installed libraries are made from libgx. The tests link libchecked, which has the same
# sources with their assertions on, and in which they can reach the hidden symbols.
noinst_LTLIBRARIES += lib/libgx.la
library_sources =
lib_libgx_la_SOURCES = $(library_sources)
# Unless functions are aligned, the cost of a warm call depends on what is linked before it.
# With -fexceptions, an exception from a callback runs the clean-up of the calls that it leaves.
lib_libgx_la_CFLAGS = $(AM_CFLAGS) -fPIC -fvisibility=hidden -fno-plt -fno-semantic-interposition \
	-falign-functions=64 -fexceptions
lib_libgx_la_LIBADD = $(CUDA_LIBS) -ldl -lpthread
check_LTLIBRARIES += lib/libchecked.la
lib_libchecked_la_SOURCES = $(library_sources)
lib_libchecked_la_CFLAGS = $(lib_libgx_la_CFLAGS) -DGX_ASSERTIONS
lib_libchecked_la_LIBADD = $(lib_libgx_la_LIBADD)
if BUILD_SHARED
lib_libgx_la_LIBTOOLFLAGS = --tag=disable-static
lib_libchecked_la_LIBTOOLFLAGS = --tag=disable-static
endif

# nodelete: a thread that exits after dlclose would otherwise run an unmapped destructor.
lib_LTLIBRARIES = lib/libgpuctx.la
lib_libgpuctx_la_SOURCES =
# CUDA_LIBS again, because libtool does not pass a run path on from lib/libgx.la.
lib_libgpuctx_la_LIBADD = lib/libgx.la $(CUDA_LIBS)
lib_libgpuctx_la_LDFLAGS = -version-info 2:0:2 -Wl,--version-script=$(srcdir)/abi/libgpuctx.map \
	-Wl,-z,nodelete -Wl,-Bsymbolic-functions
EXTRA_lib_libgpuctx_la_DEPENDENCIES = abi/libgpuctx.map
EXTRA_DIST += abi/libgpuctx.map

clean-local:
	rm -rf $(CLEAN_DIRS)

include build-aux/nvcc.am
include build-aux/check.am
include abi/local.am
include packaging/local.am
include reference/local.am

include lib/local.am
include lib/backend/local.am
include tests/support/local.am
include tests/backend/local.am
include tests/memory/local.am
include tests/context/local.am
include tests/ordering/local.am
include tests/bursts/local.am
include tests/neighbours/local.am
include tests/properties/local.am
include tests/lifecycle/local.am
include tests/faults/local.am
include tests/misuse/local.am
include tests/stress/local.am
include tests/data/local.am
include tests/kernels/local.am
include tests/cpp/local.am
include tests/tools/local.am
include tests/options/local.am
include tests/install/local.am
include examples/local.am
include examples/scene/local.am
include examples/pipeline/local.am
include bench/local.am
include bench/data.am
include bench/pipeline.am
include tools/local.am
include python/local.am
