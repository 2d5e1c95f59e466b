/* Ops whose body is a device functor or lambda. In a burst, those of one block need no launch.
 *
 *     op.run(gpuctxx::blocks_for(n), [=] __device__() {
 *         const size_t threads = gridDim.x * blockDim.x;
 *         for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += threads)
 *             y[i] += a * x[i];
 *     });
 *
 * Every thread reaches each barrier. A body reads no texture or surface whose memory changes during
 * the burst: only a launch renews that cache. */
#ifndef GPUCTX_BODY_HPP
#define GPUCTX_BODY_HPP

#include <gpuctx/burst.hpp>
#include <gpuctx/mailbox.h>

#ifdef __CUDACC__
/* Before Volta a kernel cannot acquire what the host has written. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define GPUCTX_MAY_STAY_ 1
#define GPUCTX_IN_PLACE_ __grid_constant__
#else
#define GPUCTX_MAY_STAY_ 0
#define GPUCTX_IN_PLACE_
#endif

#define GPUCTX_RESIDENT_ static __device__ __forceinline__
#define gpuctx_resident_thread_() threadIdx.x
#define gpuctx_resident_threads_() GPUCTX_BODY_THREADS
#define gpuctx_resident_barrier_() __syncthreads()
#define gpuctx_resident_lower_(shared, value) atomicMin(shared, value)
#define gpuctx_resident_store_(word, value) (*static_cast<volatile uint64_t *>(word) = (value))
#define gpuctx_resident_announce_(word, value)                                                     \
    (gpuctx_resident_store_(word, value), __threadfence_system())

GPUCTX_RESIDENT_ uint64_t gpuctx_resident_load_(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

GPUCTX_RESIDENT_ uint64_t gpuctx_resident_now_()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

#include <gpuctx/resident.h>
#endif

namespace gpuctxx
{

/* A grid for a body that strides over so many elements: one block, as long as that is fastest. */
constexpr unsigned blocks_for(size_t elements) noexcept
{
    constexpr size_t most_blocks = 1 << 14;
    const size_t blocks =
        elements <= GPUCTX_ONE_BLOCK_ELEMENTS ? 1 : (elements - 1) / GPUCTX_BODY_THREADS + 1;
    return static_cast<unsigned>(blocks < most_blocks ? blocks : most_blocks);
}

/* A function's address means something only in its own module. So all of this is static: each file
 * has its own resident kernel, and its own copy of each body. */
#ifdef __CUDACC__
namespace detail
{

template <typename Body, typename Argument> struct with_argument {
    Body body;
    Argument argument;

    template <typename... Rest> __device__ void operator()(const Rest &...rest) const
    {
        body(argument, rest...);
    }
};

/* Both routes compile this function, so they round alike. Each has a copy, since one whose address
 * is taken must save registers. */
template <typename Body, bool RESIDENT>
static __device__ __attribute__((noinline)) void call_body(const void *__restrict__ closure)
{
    __builtin_assume(__isShared(closure));
    (*static_cast<const Body *>(closure))();
}

/* Through two variables, since a kernel that names the first gets every body of the file. */
template <typename Body> static __device__ uint64_t address_of()
{
    using function = void (*)(const void *);
    static function address = call_body<Body, true>;
    static function *volatile hidden = &address;
    return GPUCTX_MAY_STAY_ ? reinterpret_cast<uint64_t>(*hidden) : GPUCTX_NO_ADDRESS_;
}

template <typename Body>
static __global__ void __launch_bounds__(GPUCTX_BODY_THREADS)
    run_alone(const GPUCTX_IN_PLACE_ Body body, uint64_t *address)
{
    if constexpr (sizeof body <= GPUCTX_MAX_RESIDENT_BYTES) {
        if (gridDim.x == 1) {
            alignas(16) __shared__ unsigned char closure[sizeof body];
            if (threadIdx.x == 0)
                memcpy(closure, &body, sizeof body);
            if (threadIdx.x == 0 && address)
                *address = address_of<Body>();
            __syncthreads();
            call_body<Body, false>(closure);
            return;
        }
    }
    body();
}

template <typename = void>
static __global__ void __launch_bounds__(GPUCTX_BODY_THREADS) run_resident(const gpuctx_stay_ stay)
{
#if GPUCTX_MAY_STAY_
    alignas(16) __shared__ gpuctx_resident_room_ room;
    gpuctx_resident_serve_(&stay, &room);
#endif
}

} // namespace detail

/* gpuctx_op_run: every thread of `blocks` blocks calls `body(arguments...)`. Under nvcc only. */
template <typename Body>
[[nodiscard]] static gpuctx_status run(const gpuctx_op &op, unsigned blocks,
                                       const Body &body) noexcept
{
    static_assert(std::is_trivially_copyable_v<Body>,
                  "a body and its arguments are copied byte by byte; a lambda is __device__ alone");
    static_assert(alignof(Body) <= 16, "a body and its arguments are 16-byte aligned at most");
    using finder = detail::launching_a_kernel_needs_nvcc;
    static uint64_t id;
    gpuctx_body made{&id, nullptr, GPUCTX_MAILBOX_VERSION_, {}, {}};
    gpuctx_status status =
        finder::find(reinterpret_cast<const void *>(detail::run_alone<Body>), made.alone);
    if (!status)
        status =
            finder::find(reinterpret_cast<const void *>(detail::run_resident<>), made.resident);
    return status ? status : gpuctx_op_run(&op, &made, blocks, &body, sizeof body);
}

template <typename Body, typename Argument, typename... Rest>
[[nodiscard]] static gpuctx_status run(const gpuctx_op &op, unsigned blocks, const Body &body,
                                       Argument argument, Rest... rest) noexcept
{
    return run(op, blocks, detail::with_argument<Body, Argument>{body, argument}, rest...);
}
#else
template <typename Body, typename... Arguments>
static gpuctx_status run(const gpuctx_op &, unsigned, const Body &, Arguments...) noexcept
{
    static_assert(!sizeof(Body), "running a body needs nvcc");
    return GPUCTX_ERR_INVALID;
}
#endif

} // namespace gpuctxx

#endif
