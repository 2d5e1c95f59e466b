/* Plain CUDA resources for the floors and peers, and the inputs that all sides share. */
#ifndef BENCH_PLAIN_H
#define BENCH_PLAIN_H

#include "harness/harness.h"

#include <cuda_runtime_api.h>

GPUCTX_BEGIN_DECLS

int plain_multiprocessors(void);
size_t plain_free_bytes(void);
cudaStream_t plain_stream(void); /* non-blocking */
cudaEvent_t plain_event(void);   /* without timing */
void *plain_device(size_t bytes);
void *plain_mapped(size_t bytes); /* zeroed */

/* Random floats in [0, 1) on the device. `sum` gets their sum, taken on the host in doubles. */
float *random_floats(size_t count, uint64_t seed, double *sum);
void require_close(double value, double expected);

/* An `enter` for a side whose state is the thread's context. */
void *enter_context(void *arg, int thread);

/* cub::DeviceReduce::Sum, in cub.cu. */
size_t cub_sum_room(size_t count);
void cub_sum(cudaStream_t stream, const float *x, size_t count, void *room, size_t room_bytes,
             float *sum);

/* A kernel of one thread that sets `*started` and then spins, in spin.cu. */
void launch_spin(cudaStream_t stream, double milliseconds, volatile int *started);

/* The same, but it spins until the host sets `*opened`, or for this long at most. */
void launch_gate(cudaStream_t stream, double most_milliseconds, const volatile int *opened);

GPUCTX_END_DECLS

#endif
