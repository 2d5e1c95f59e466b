/* A guard for a burst, and launches and library calls with their types checked. Class op has the
 * same as members that throw. */
#ifndef GPUCTX_BURST_HPP
#define GPUCTX_BURST_HPP

#include <gpuctx/burst.h>
#include <gpuctx/context.hpp>

#include <atomic>
#include <cstring>
#include <exception>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gpuctxx
{

/* Launches may be held back while this exists. If it is left without end(), a launch that CUDA has
 * refused is thrown by the next wait. */
class burst
{
  public:
    [[nodiscard]] explicit burst(gpuctx *ctx = current()) : ctx_(ctx)
    {
        check(gpuctx_burst_begin(ctx));
    }

    burst(const burst &) = delete;
    burst &operator=(const burst &) = delete;

    ~burst()
    {
        if (open_)
            (void)gpuctx_burst_end(ctx_, GPUCTX_NOT_READY);
    }

    /* Starts the held launches, and waits for nothing. Throws if CUDA has refused one. The burst
     * stays open. */
    void flush() const
    {
        check(gpuctx_burst_flush(ctx_));
    }

    /* Ends the burst, even if it throws. The outermost end does what flush() does. A second call
     * does nothing. */
    void end()
    {
        if (std::exchange(open_, false))
            check(gpuctx_burst_end(ctx_, GPUCTX_OK));
    }

  private:
    gpuctx *ctx_;
    bool open_ = true;
};

/* A launch's block and what goes with it: `256`, a dim3, `{256, shared_bytes}`, or
 * `{256, shared_bytes, attributes, count}` with an array of cudaLaunchAttribute. */
struct block_shape {
    block_shape(unsigned threads, size_t shared = 0, const void *first_attribute = nullptr,
                size_t attributes = 0) noexcept
    {
        launch.block[0] = threads;
        launch.block[1] = launch.block[2] = 1;
        launch.shared_bytes = shared;
        launch.attributes = first_attribute;
        launch.attribute_count = attributes;
    }

    template <typename Dim3, typename = decltype(Dim3::z)>
    block_shape(const Dim3 &threads, size_t shared = 0, const void *first_attribute = nullptr,
                size_t attributes = 0) noexcept
        : block_shape(threads.x, shared, first_attribute, attributes)
    {
        launch.block[1] = threads.y;
        launch.block[2] = threads.z;
    }

    gpuctx_launch launch{};
};

/* A number of blocks, or a dim3. */
struct grid_shape {
    grid_shape(unsigned blocks) noexcept : x(blocks)
    {
    }

    template <typename Dim3, typename = decltype(Dim3::z)>
    grid_shape(const Dim3 &blocks) noexcept : x(blocks.x), y(blocks.y), z(blocks.z)
    {
    }

    unsigned x, y = 1, z = 1;
};

namespace detail
{

/* Keeps arguments out of deduction, so that they convert to the parameters' types. */
template <typename T> struct exactly {
    using type = T;
};

/* As with a launch's code in op.hpp, only a CUDA compiler's files define it. It is hidden, because
 * a kernel's address means something only to the copy of the runtime that has registered it. */
struct __attribute__((visibility("hidden"))) launching_a_kernel_needs_nvcc;

#ifdef __CUDACC__
struct launching_a_kernel_needs_nvcc {
    static gpuctx_status unknown(cudaError_t code) noexcept
    {
        (void)cudaGetLastError();
        return gpuctx_fail(GPUCTX_ERR_CUDA, code, "finding a kernel failed: %s",
                           cudaGetErrorString(code));
    }

#if CUDART_VERSION >= 12010
    /* The runtime's own look-up takes one lock for all threads, and 7 µs on 16 of them. */
    static gpuctx_status find_kernel(const void *kernel, cudaKernel_t &handle) noexcept
    {
        struct entry {
            std::atomic<const void *> kernel;
            std::atomic<cudaKernel_t> handle;
        };
        constexpr size_t bits = 12;
        constexpr size_t tries = 16;
        static entry known[(size_t{1} << bits) + tries];

        entry *each =
            known + (reinterpret_cast<uintptr_t>(kernel) * 0x9e3779b97f4a7c15U >> (64 - bits));
        const void *seen = nullptr;
        for (const entry *last = each + tries;
             (seen = each->kernel) && seen != kernel && each < last;)
            each++;
        if (seen == kernel && (handle = each->handle))
            return GPUCTX_OK;
        if (const cudaError_t code = cudaGetKernel(&handle, kernel))
            return unknown(code);
        if (!seen && each->kernel.compare_exchange_strong(seen, kernel))
            each->handle = handle;
        return GPUCTX_OK;
    }
#endif

    template <typename Handles> static gpuctx_status find(const void *kernel, Handles &to) noexcept
    {
#if CUDART_VERSION >= 12010
        return find_kernel(kernel, to.kernel);
#else
        const cudaError_t code = cudaGetFuncBySymbol(&to.function, kernel);
        return code ? unknown(code) : GPUCTX_OK;
#endif
    }
};
#endif

/* NOLINTBEGIN(bugprone-sizeof-expression): an argument may be a pointer */

/* A function and the bytes of its arguments, one after another. */
template <typename... Parameters> struct keyed_call {
    using function = void (*)(gpuctx *, gpuctx_stream, Parameters...);
    static inline thread_local std::exception_ptr *thrown = nullptr;

    unsigned char bytes[(sizeof(function) + ... + sizeof(Parameters))];

    explicit keyed_call(function call, const Parameters &...arguments) noexcept
    {
        unsigned char *next = bytes;
        put(next, call);
        (put(next, arguments), ...);
    }

    template <typename T> static void put(unsigned char *&next, const T &value) noexcept
    {
        std::memcpy(next, &value, sizeof(T));
        next += sizeof(T);
    }

    template <typename T> static T take(const unsigned char *&next) noexcept
    {
        alignas(T) unsigned char value[sizeof(T)];
        std::memcpy(value, next, sizeof(T));
        next += sizeof(T);
        return *std::launder(reinterpret_cast<T *>(value));
    }

    static gpuctx_status run(gpuctx *ctx, gpuctx_stream stream, const void *key) noexcept
    {
        const auto *next = static_cast<const unsigned char *>(key);
        const auto call = take<function>(next);
        *thrown = nullptr;
        try {
            /* Braces, so that they are taken from left to right. */
            std::apply(call, std::tuple<gpuctx *, gpuctx_stream, Parameters...>{
                                 ctx, stream, take<Parameters>(next)...});
            return GPUCTX_OK;
        } catch (...) {
            *thrown = std::current_exception();
            return GPUCTX_ERR_STATE;
        }
    }
};

} // namespace detail

/* gpuctx_op_launch for a __global__ function. Under nvcc only. */
template <typename Finder = detail::launching_a_kernel_needs_nvcc, typename... Parameters>
[[nodiscard]] __attribute__((always_inline)) inline gpuctx_status
launch(const gpuctx_op &op, void (*kernel)(Parameters...), grid_shape grid, block_shape block,
       typename detail::exactly<Parameters>::type... arguments) noexcept
{
    static_assert((std::is_trivially_destructible_v<Parameters> && ...),
                  "a kernel gets a copy of its arguments' bytes, perhaps after the call");
    const gpuctx_argument list[] = {{&arguments, sizeof(Parameters)}..., {}};
    gpuctx_launch &shape = block.launch;
    shape.grid[0] = grid.x;
    shape.grid[1] = grid.y;
    shape.grid[2] = grid.z;
    shape.arguments = list;
    shape.argument_count = sizeof...(Parameters);
    const gpuctx_status status = Finder::find(reinterpret_cast<const void *>(kernel), shape);
    return status ? status : gpuctx_op_launch(&op, &shape);
}

/* NOLINTEND(bugprone-sizeof-expression) */

/* gpuctx_op_call. The key is the function and its arguments, so the function can have no captures
 * and no references: write `+[](gpuctx *ctx, cudaStream_t stream, ...) {...}` for a lambda. What it
 * throws is passed on. */
template <typename... Parameters>
__attribute__((always_inline)) inline void
call(const gpuctx_op &op, void (*function)(gpuctx *, gpuctx_stream, Parameters...),
     typename detail::exactly<Parameters>::type... arguments)
{
    static_assert((!std::is_reference_v<Parameters> && ...) &&
                      (std::is_trivially_copyable_v<Parameters> && ...),
                  "the arguments are the key: pass plain values");
    using keyed = detail::keyed_call<Parameters...>;
    const keyed key(function, arguments...);
    std::exception_ptr thrown;
    std::exception_ptr *outer = std::exchange(keyed::thrown, &thrown);
    const gpuctx_status status = gpuctx_op_call(&op, keyed::run, key.bytes, sizeof key.bytes);
    keyed::thrown = outer;
#ifdef __CUDACC__
    /* What a function that cannot be captured has left behind, before it was called again. */
    const cudaError_t left = cudaPeekAtLastError();
    if (left >= cudaErrorStreamCaptureUnsupported && left <= cudaErrorStreamCaptureWrongThread)
        (void)cudaGetLastError();
#endif
    if (status != GPUCTX_OK && thrown)
        std::rethrow_exception(thrown);
    check(status);
}

} // namespace gpuctxx

#endif
