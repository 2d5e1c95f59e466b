# Builds 0.2.0's examples, in a folder that holds its examples/ and include/, on a newer library.
# These lists describe that release, so they do not follow examples/local.am. They leave out what
# needs a GPU: it could only be linked, and `make abi-check` covers that.
ndarray = $(addprefix examples/ndarray/,describe.o host.o no_kernels.o ops.o view.o) \
	examples/common/example.o
programs = examples/ndarray/demo examples/scene/scene $(if $(MPI_LIBS),examples/mpi/reduce)

all: $(programs)
examples/ndarray/demo: examples/ndarray/demo.o examples/ndarray/trial.o $(ndarray)
examples/scene/scene: examples/scene/scene.o
examples/mpi/reduce: examples/mpi/reduce.o $(ndarray)
examples/mpi/reduce: own_libs = $(MPI_LIBS)

$(programs):
	$(CC) -pthread $(LDFLAGS) $^ -o $@ $(LIBRARY) -Wl,-rpath,$(dir $(LIBRARY)) $(own_libs) -lm

%.o: %.c
	$(CC) -std=c11 -O1 -pthread -D_GNU_SOURCE -Iinclude $(MPI_CFLAGS) -c $< -o $@
