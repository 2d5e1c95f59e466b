/* A guard for temporaries. */
#ifndef GPUCTX_SCRATCH_HPP
#define GPUCTX_SCRATCH_HPP

#include <gpuctx/context.hpp>
#include <gpuctx/elements.hpp>
#include <gpuctx/scratch.h>

namespace gpuctxx
{

/* Gives back, in stream order, all that is pushed on the context during its scope. Push through the
 * innermost guard only. */
class temporaries
{
  public:
    [[nodiscard]] explicit temporaries(gpuctx *ctx = current()) : ctx_(ctx)
    {
        check(gpuctx_scratch_mark(ctx, &mark_));
    }

    temporaries(const temporaries &) = delete;
    temporaries &operator=(const temporaries &) = delete;

    ~temporaries()
    {
        (void)gpuctx_scratch_pop(ctx_, mark_);
    }

    /* Device memory for `count` elements, not initialised. */
    template <typename T> [[nodiscard]] T *push(size_t count)
    {
        void *block = nullptr;
        check(gpuctx_scratch_push(ctx_, detail::bytes_of<T>(count), &block));
        return static_cast<T *>(block);
    }

  private:
    gpuctx *ctx_;
    gpuctx_mark mark_ = 0;
};

} // namespace gpuctxx

#endif
