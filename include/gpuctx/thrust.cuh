/* Thrust on a context's exec stream, with temporary storage from the pool. */
#ifndef GPUCTX_THRUST_CUH
#define GPUCTX_THRUST_CUH

#include <gpuctx/context.hpp>
#include <gpuctx/memory.h>

#include <thrust/execution_policy.h>

namespace gpuctxx
{

namespace detail
{

struct thrust_allocator {
    using value_type = char;

    gpuctx *ctx;

    char *allocate(size_t bytes) const
    {
        void *block = nullptr;
        check(gpuctx_malloc(ctx, bytes, &block));
        return static_cast<char *>(block);
    }

    void deallocate(char *block, size_t) const noexcept
    {
        /* That is refused once a capture has been invalidated. */
        if (gpuctx_free(ctx, block) != GPUCTX_OK)
            (void)gpuctx_free_anywhere(block);
    }
};

} // namespace detail

/* The first argument of a Thrust algorithm. As with par_nosync, one that returns no value from the
 * device may only queue its work. Do not move the policy to another stream with on(): its storage
 * is ordered on this one. */
inline auto thrust_policy(gpuctx *ctx = current())
{
    return thrust::cuda::par_nosync(detail::thrust_allocator{ctx}).on(exec_stream(ctx));
}

} // namespace gpuctxx

#endif
