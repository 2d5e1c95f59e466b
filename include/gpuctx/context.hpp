/* The current context, and a guard that changes it. */
#ifndef GPUCTX_CONTEXT_HPP
#define GPUCTX_CONTEXT_HPP

#include <gpuctx/context.h>
#include <gpuctx/error.hpp>
#include <gpuctx/result.h>

namespace gpuctxx
{

/* The context bound to this thread, else the thread's own, as gpuctx_current gives it. Never NULL:
 * a failure throws. The caller does not own it. */
inline gpuctx *current()
{
    gpuctx *ctx = nullptr;
    check(gpuctx_current(&ctx));
    return ctx;
}

/* The context's stream for kernels, which it makes on first use and owns. In a burst, this starts
 * the held launches. */
inline gpuctx_stream exec_stream(gpuctx *ctx = current())
{
    gpuctx_stream stream = nullptr;
    check(gpuctx_exec_stream(ctx, &stream));
    return stream;
}

/* Blocks until both streams are idle, and throws an error that an op raised. */
inline void sync(gpuctx *ctx = current())
{
    check(gpuctx_sync(ctx));
}

/* Throws an error that an op has raised by now, and waits for nothing. */
inline void errors_poll(gpuctx *ctx = current())
{
    check(gpuctx_errors_poll(ctx));
}

/* Binds `ctx` to this thread for a scope; NULL unbinds for it. Afterwards the context that was
 * current is so again, with its device, and is bound again unless it is the thread's own. A thread
 * that had no context stays on the device of `ctx`. */
class binding
{
  public:
    [[nodiscard]] explicit binding(gpuctx *ctx) : before_(find_current())
    {
        /* A bound context is one that unbinding takes away. */
        check(gpuctx_bind(nullptr));
        was_bound_ = find_current() != before_;
        try {
            check(gpuctx_bind(ctx));
        } catch (...) {
            restore();
            throw;
        }
    }

    binding(const binding &) = delete;
    binding &operator=(const binding &) = delete;

    ~binding()
    {
        restore();
    }

  private:
    static gpuctx *find_current() noexcept
    {
        gpuctx *found = nullptr;
        (void)gpuctx_find_current(&found);
        return found;
    }

    /* Binding is also what brings the device back. */
    void restore() const noexcept
    {
        if (gpuctx_bind(before_) != GPUCTX_OK || !was_bound_)
            (void)gpuctx_bind(nullptr);
    }

    gpuctx *before_;
    bool was_bound_ = false;
};

} // namespace gpuctxx

#endif
