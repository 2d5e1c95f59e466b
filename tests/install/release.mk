# Builds 0.1.0's examples, in a folder that holds its examples/ and include/, on a newer library.
# These lists describe that release, so they do not follow examples/local.am.
common = examples/common/example.o
ndarray = $(addprefix examples/ndarray/,describe.o host.o ops.o view.o \
	$(if $(KERNEL_COMPILER),kernels.o,no_kernels.o))
programs = examples/ndarray/demo examples/scene/scene \
	$(if $(KERNEL_COMPILER),examples/readme examples/cg/cg) \
	$(if $(MPI_LIBS),examples/mpi/reduce) $(if $(CUBLAS_LIBS),examples/cublas/gemm)

all: $(programs)
examples/ndarray/demo: examples/ndarray/demo.o examples/ndarray/trial.o $(ndarray) $(common)
examples/scene/scene: examples/scene/scene.o $(if $(KERNEL_COMPILER),examples/scene/render.o)
examples/readme: examples/readme.o
examples/cg/cg: $(addprefix examples/cg/,main.o kernels.o solve.o solve_plain.o timing.o) $(common)
examples/mpi/reduce: examples/mpi/reduce.o $(ndarray) $(common)
examples/cublas/gemm: examples/cublas/gemm.o $(common)

examples/mpi/reduce: own_libs = $(MPI_LIBS)
examples/cublas/gemm: own_libs = $(CUBLAS_LIBS)

$(programs):
	$(CC) -pthread $(LDFLAGS) $^ -o $@ $(LIBRARY) -Wl,-rpath,$(dir $(LIBRARY)) $(own_libs) \
		$(CUDA_LIBS) $(if $(KERNEL_COMPILER),-lstdc++) -lm

%.o: %.c
	$(CC) -std=c11 -O1 -pthread -D_GNU_SOURCE $(if $(KERNEL_COMPILER),-DSCENE_HAS_KERNEL) \
		-Iinclude $(CUDA_CPPFLAGS) $(MPI_CFLAGS) -c $< -o $@

%.o: %.cu
	$(KERNEL_COMPILER) -Iinclude -c $< -o $@
