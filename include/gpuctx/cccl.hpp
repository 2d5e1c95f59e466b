/* The pools as memory resources for CCCL 3.0 and later, and so for RMM; and an environment for CUB.
 * CCCL 3.0 shows its concepts only under LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE, which you
 * define for the whole file.
 *
 * A resource has no state, so all of one kind are equal, and each may be copied, shared by threads,
 * and destroyed at exit.
 *
 * Where RMM's headers can be included, the resources throw RMM's exception, which is in librmm. A
 * file that does not link it defines GPUCTX_NO_RMM. */
#ifndef GPUCTX_CCCL_HPP
#define GPUCTX_CCCL_HPP

#include <gpuctx/adapters.h>
#include <gpuctx/context.hpp>
#include <gpuctx/devices.h>
#include <gpuctx/elements.hpp>
#include <gpuctx/memory.h>

#include <cuda/version>
#if CCCL_VERSION < 3000000
#error "<gpuctx/cccl.hpp> needs CCCL 3.0 or later, which CUDA 13 has in include/cccl"
#endif

#include <cuda/memory_resource>
#if __has_include(<cuda/stream>)
#include <cuda/stream>
#else
#include <cuda/stream_ref>
#endif

/* RMM's headers refuse an earlier CCCL. */
#if !defined(GPUCTX_NO_RMM) && CCCL_VERSION >= 3003000 && __has_include(<rmm/error.hpp>)
#include <rmm/error.hpp>
#define GPUCTX_HAS_RMM_
#define GPUCTX_VARIANT_OF_(stream_zero) stream_zero##_with_rmm
#else
#define GPUCTX_VARIANT_OF_(stream_zero) stream_zero
#endif

/* Files of one program may differ in whether they have RMM, and in what stream 0 means under
 * `--default-stream per-thread`. So each kind of file gets classes of its own. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define GPUCTX_VARIANT_ GPUCTX_VARIANT_OF_(per_thread_stream_zero)
#else
#define GPUCTX_VARIANT_ GPUCTX_VARIANT_OF_(legacy_stream_zero)
#endif

namespace gpuctxx
{

namespace detail
{

#ifdef GPUCTX_HAS_RMM_
/* RMM spills only for its own exception, which is a std::bad_alloc too. */
class GPUCTX_API rmm_out_of_memory final : public rmm::out_of_memory, public error
{
  public:
    rmm_out_of_memory(int code, const char *message)
        : rmm::out_of_memory(message), error(GPUCTX_ERR_NO_MEMORY, code)
    {
    }

    const char *what() const noexcept override
    {
        return rmm::out_of_memory::what();
    }
};
#endif

/* CCCL's interface over the calls of `Pool`. */
template <typename Pool> class resource
{
  public:
    /* Zero bytes gives NULL. An alignment above 512 bytes is refused. */
    [[nodiscard]] void *allocate(cuda::stream_ref stream, size_t bytes,
                                 size_t alignment = block_alignment) const
    {
        check_alignment(alignment);
        void *block = nullptr;
        check_allocation(Pool::allocate(stream.get(), bytes, &block));
        return block;
    }

    /* The block is reused after the work queued so far on `stream`. */
    void deallocate(cuda::stream_ref stream, void *block, size_t, size_t = 0) const noexcept
    {
        if (block)
            Pool::free(stream.get(), block);
    }

    /* Every stream may use the block at once. */
    [[nodiscard]] void *allocate_sync(size_t bytes, size_t alignment = block_alignment) const
    {
        check_alignment(alignment);
        void *block = nullptr;
        check_allocation(Pool::allocate_idle(bytes, &block));
        return block;
    }

    /* Waits for the whole device, as cudaFree does: RMM's pools end with work still queued on
     * streams that we have never seen. Only the block's own device accepts it. */
    void deallocate_sync(void *block, size_t, size_t = 0) const noexcept
    {
        int count = 0;
        if (!block || gpuctx_device_count(&count) != GPUCTX_OK)
            return;
        for (int device = 0; device < count; device++)
            if (is_initialized(device) && gpuctx_adapter_free(device, block) == GPUCTX_OK)
                return;
    }

#if CCCL_VERSION < 3001000
    /* What CCCL 3.0 calls those four. */
    [[nodiscard]] void *allocate_async(size_t bytes, size_t alignment,
                                       cuda::stream_ref stream) const
    {
        return allocate(stream, bytes, alignment);
    }

    void deallocate_async(void *block, size_t bytes, size_t, cuda::stream_ref stream) const noexcept
    {
        deallocate(stream, block, bytes);
    }

    [[nodiscard]] void *allocate(size_t bytes, size_t alignment = block_alignment) const
    {
        return allocate_sync(bytes, alignment);
    }

    void deallocate(void *block, size_t bytes, size_t = 0) const noexcept
    {
        deallocate_sync(block, bytes);
    }
#endif

    friend constexpr bool operator==(const resource &, const resource &) noexcept
    {
        return true;
    }

    friend constexpr bool operator!=(const resource &, const resource &) noexcept
    {
        return false;
    }

  private:
    static bool is_initialized(int device) noexcept
    {
        gpuctx_device_info info{};
        info.struct_size = sizeof info;
        return gpuctx_get_device_info(device, &info) == GPUCTX_OK && info.initialized;
    }

    static void check_allocation(gpuctx_status status)
    {
#ifdef GPUCTX_HAS_RMM_
        if (status == GPUCTX_ERR_NO_MEMORY)
            throw rmm_out_of_memory(gpuctx_last_code(), gpuctx_last_error());
#endif
        check(status);
    }

    static void check_alignment(size_t alignment)
    {
        if (alignment == 0 || block_alignment % alignment != 0)
            check(gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                              "the alignment %zu is not a power of two up to %zu, which is what a "
                              "memory resource gives; gpuctx_malloc_aligned gives more",
                              alignment, block_alignment));
    }
};

inline namespace GPUCTX_VARIANT_
{

struct device_pool {
    static gpuctx_status allocate(gpuctx_stream stream, size_t bytes, void **block)
    {
        return gpuctx_malloc_async(stream, bytes, block);
    }

    /* A capturing stream cannot free a block from before its capture, and a destructor cannot say
     * so. The block then lives as long as the graph. */
    static void free(gpuctx_stream stream, void *block) noexcept
    {
        if (gpuctx_free_async(stream, block) != GPUCTX_OK &&
            gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED) == GPUCTX_OK)
            (void)gpuctx_free_anywhere(block);
    }

    static gpuctx_status allocate_idle(size_t bytes, void **block)
    {
        gpuctx *ctx = nullptr;
        const gpuctx_status status = gpuctx_current(&ctx);
        return status ? status : gpuctx_adapter_malloc(gpuctx_device(ctx), bytes, block);
    }
};

struct pinned_pool {
    static gpuctx_status allocate(gpuctx_stream, size_t bytes, void **block)
    {
        return allocate_idle(bytes, block);
    }

    /* A block that cannot be ordered after the stream is better lost than reused. */
    static void free(gpuctx_stream stream, void *block) noexcept
    {
        if (gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED) == GPUCTX_OK)
            (void)gpuctx_host_free(nullptr, block);
    }

    static gpuctx_status allocate_idle(size_t bytes, void **block)
    {
        gpuctx *ctx = nullptr;
        const gpuctx_status status = gpuctx_current(&ctx);
        return status ? status : gpuctx_host_alloc(ctx, bytes, block);
    }
};

} // namespace GPUCTX_VARIANT_
} // namespace detail

inline namespace GPUCTX_VARIANT_
{

/* Memory of the stream's device, or with no stream, of the current context's. */
class memory_resource : public detail::resource<detail::device_pool>
{
#if CCCL_VERSION >= 3002000
  public:
    using default_queries = cuda::mr::properties_list<cuda::mr::device_accessible>;
#endif
};

/* Pinned and mapped host memory, which the host may write at once. */
class pinned_memory_resource : public detail::resource<detail::pinned_pool>
{
#if CCCL_VERSION >= 3002000
  public:
    using default_queries =
        cuda::mr::properties_list<cuda::mr::device_accessible, cuda::mr::host_accessible>;
#endif
};

#if CCCL_VERSION >= 3001000 || defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
constexpr void get_property(const memory_resource &, cuda::mr::device_accessible) noexcept
{
}

constexpr void get_property(const pinned_memory_resource &, cuda::mr::device_accessible) noexcept
{
}

constexpr void get_property(const pinned_memory_resource &, cuda::mr::host_accessible) noexcept
{
}
#endif

#if CCCL_VERSION >= 3001000
/* The last argument of CUB's single-call algorithms: the exec stream, and the pool for temporary
 * storage. It answers queries, since CUB 3.1 overlooks get_stream() and would run on stream 0. */
class cub_env
{
  public:
    explicit cub_env(gpuctx *ctx = current()) : stream_(exec_stream(ctx))
    {
    }

    __host__ __device__ cuda::stream_ref query(cuda::get_stream_t) const noexcept
    {
        return stream_;
    }

    __host__ __device__ memory_resource query(cuda::mr::get_memory_resource_t) const noexcept
    {
        return {};
    }

  private:
    cuda::stream_ref stream_;
};
#endif

} // namespace GPUCTX_VARIANT_
} // namespace gpuctxx

#undef GPUCTX_HAS_RMM_
#undef GPUCTX_VARIANT_
#undef GPUCTX_VARIANT_OF_

#endif
