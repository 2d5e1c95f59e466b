/* A guard for an op.
 *
 *     gpuctxx::op<float> op(workspace_bytes, 1);
 *     op.launch(sum, blocks, 256, x, n, op); // the kernel takes a gpuctx_op
 *     return op.end();
 */
#ifndef GPUCTX_OP_HPP
#define GPUCTX_OP_HPP

#include <gpuctx/body.hpp>
#include <gpuctx/op.h>
#include <gpuctx/result.hpp>

#include <type_traits>

namespace gpuctxx
{

namespace detail
{

/* Only a CUDA compiler's files define it, so class op reads the same in all files of a program.
 * Its name is what other compilers say of a bare end(). It is always inlined, because each shared
 * library may have its own copy of CUDA's runtime, with its own last error. */
struct outside_nvcc_pass_the_launch_code;

#ifdef __CUDACC__
struct outside_nvcc_pass_the_launch_code {
    __attribute__((always_inline)) static int last()
    {
        return cudaGetLastError();
    }
};
#endif

} // namespace detail

/* An op whose kernel publishes a T, or nothing for op<>. It always has the error slot. One that is
 * left without end(), as by an exception, ends unchecked and discards its result. */
template <typename T = void> class op
{
  public:
    /* A NULL `ctx` is the current one, which saves a call. This and the ways to the stream are
     * always inlined, so that a library built with other headers never gets a mix of the two. */
    [[nodiscard]] __attribute__((always_inline)) explicit op(size_t workspace_bytes = 0,
                                                             size_t tickets = 0,
                                                             gpuctx *ctx = nullptr)
    {
        unsigned wants = GPUCTX_OP_ERRORS | GPUCTX_OP_NO_STREAM;
        if constexpr (!std::is_void_v<T>) {
            static_assert(sizeof(T) <= GPUCTX_MAX_RESULT_BYTES,
                          "at most 16 bytes can be published; fetch a larger value");
            wants |= GPUCTX_OP_RESULT;
        }
        check(gpuctx_op_begin(ctx, workspace_bytes, tickets, wants, &op_));
    }

    op(const op &) = delete;
    op &operator=(const op &) = delete;

    ~op()
    {
        if (open_)
            (void)gpuctx_op_cancel(&op_, GPUCTX_OK);
    }

    /* Launches a __global__ function, and may be held back in a burst. Pass this op for a
     * gpuctx_op. Under nvcc only. */
    template <typename... Parameters, typename... Arguments>
    __attribute__((always_inline)) void launch(void (*kernel)(Parameters...), grid_shape grid,
                                               block_shape block, Arguments &&...arguments) const
    {
        static_assert(sizeof...(Parameters) == sizeof...(Arguments),
                      "the kernel takes another number of arguments");
        check(gpuctxx::launch(op_, kernel, grid, block,
                              for_kernel(std::forward<Arguments>(arguments))...));
    }

    /* Has every thread of `blocks` blocks call a device functor or lambda with these arguments. In
     * a burst, one block may need no launch. Pass this op for a gpuctx_op. Under nvcc only. */
    template <typename Body, typename... Arguments>
    __attribute__((always_inline)) void run(unsigned blocks, const Body &body,
                                            Arguments &&...arguments) const
    {
        check(gpuctxx::run(op_, blocks, body, for_kernel(std::forward<Arguments>(arguments))...));
    }

    /* gpuctxx::call, for a function or a lambda without captures. */
    template <typename Function, typename... Arguments>
    __attribute__((always_inline)) void call(Function function, Arguments &&...arguments) const
    {
        gpuctxx::call(op_, +function, std::forward<Arguments>(arguments)...);
    }

    /* What a kernel takes that you launch yourself. These three give the stream out, so a burst
     * holds nothing from here to the op's end. */
    __attribute__((always_inline)) const gpuctx_op &get() const noexcept
    {
        if (GPUCTX_IS_NO_STREAM_(op_.stream))
            (void)gpuctx_op_stream(&op_);
        return op_;
    }

    __attribute__((always_inline)) operator const gpuctx_op &() const noexcept
    {
        return get();
    }

    __attribute__((always_inline)) gpuctx_stream stream() const noexcept
    {
        return get().stream;
    }

    /* The device memory that the constructor asked for: 512-byte aligned and not cleared, or NULL
     * for zero bytes. It serves the work that is queued before the op ends. */
    template <typename Element = void> Element *workspace() const noexcept
    {
        return static_cast<Element *>(op_.workspace);
    }

    /* The device address of a copy of host data, such as a shape, for this op's work. */
    template <typename Element>
    [[nodiscard]] const Element *constant(const Element *data, size_t count) const
    {
        static_assert(alignof(Element) <= 16, "a constant is 16-byte aligned");
        const void *address = nullptr;
        check(gpuctx_op_constant(&op_, data, detail::bytes_of<Element>(count), &address));
        return static_cast<const Element *>(address);
    }

    /* gpuctxx::fetch on the op's context. `source` may lie in the workspace. */
    template <typename Value> result<Value> fetch(const Value *source) const
    {
        return gpuctxx::fetch(source, op_.ctx);
    }

    /* Ends the op, and throws unless `launch`, a cudaError_t or CUresult, is 0. An op<T> then
     * blocks until it can return the value. */
    T end(int launch)
    {
        open_ = false;
        if constexpr (std::is_void_v<T>) {
            check(gpuctx_op_end(&op_, launch, nullptr, 0));
        } else {
            T value{};
            check(gpuctx_op_end(&op_, launch, &value, detail::bytes_of<T>(1)));
            return value;
        }
    }

    /* The same for an op<T>, but it does not wait. This is the end to use during a capture. */
    result<T> end_async(int launch)
    {
        static_assert(!std::is_void_v<T>, "an op<> has no result, and its end() does not wait");
        open_ = false;
        check(gpuctx_op_end(&op_, launch, nullptr, 0));
        return {op_.result, op_.ctx};
    }

    /* Under nvcc, these two take `launch` from cudaGetLastError(). */
    template <typename Launch = detail::outside_nvcc_pass_the_launch_code>
    __attribute__((always_inline)) T end()
    {
        return end(Launch::last());
    }

    template <typename Launch = detail::outside_nvcc_pass_the_launch_code>
    __attribute__((always_inline)) result<T> end_async()
    {
        return end_async(Launch::last());
    }

  private:
    template <typename> friend class op;

    template <typename> struct is_op : std::false_type {
    };
    template <typename U> struct is_op<op<U>> : std::true_type {
    };

    /* A kernel has no use for the stream. */
    template <typename Argument> static decltype(auto) for_kernel(Argument &&argument) noexcept
    {
        if constexpr (is_op<std::decay_t<Argument>>::value)
            return static_cast<const gpuctx_op &>(argument.op_);
        else
            return std::forward<Argument>(argument);
    }

    mutable gpuctx_op op_;
    bool open_ = true;
};

} // namespace gpuctxx

#endif
