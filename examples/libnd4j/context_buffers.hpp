/* libnd4j's ContextBuffers over a gpuctx. A method that fails throws std::runtime_error. */
#ifndef LIBND4J_CONTEXT_BUFFERS_HPP
#define LIBND4J_CONTEXT_BUFFERS_HPP

#include <gpuctx/gpuctx.h>

#include <memory>

namespace sd
{

class ContextBuffers
{
  public:
    /* libnd4j passes no sizes, so its buffers are taken to have these. */
    static constexpr size_t REDUCTION_BYTES = 8 << 20;
    static constexpr size_t SCALAR_BYTES = 16;
    static constexpr size_t ALLOCATION_BYTES = 8 << 20;

    /* Stands for whichever context gpuctx_current gives at the time of each call. */
    static ContextBuffers &ofThisThread();

    /* A context of its own, on the thread's device. */
    ContextBuffers();

    /* A null buffer is made on first use. If this throws, all three are still the caller's. */
    ContextBuffers(void *reduction, void *scalar, void *allocation, bool isOwner = false);

    /* A copy shares the streams and buffers, which live until both have let go. */
    ContextBuffers(const ContextBuffers &other);
    ContextBuffers &operator=(const ContextBuffers &other);

    /* Leaves `other` empty and usable. Like every method, it may throw. */
    /* NOLINTNEXTLINE(bugprone-exception-escape) */
    ContextBuffers &operator=(ContextBuffers &&other) noexcept(false);

    /* Each points to a cudaStream_t inside this object. */
    void *execStream();
    void *specialStream();

    void *reductionBuffer();
    void *allocationBuffer();

    /* Pinned memory, since libnd4j writes it from the host as well as from kernels. */
    void *scalarBuffer();

    /* These borrow the buffer, and release the one before it if that was owned. */
    void setReductionBuffer(void *buffer, size_t bytes = REDUCTION_BYTES);
    void setScalarBuffer(void *buffer, size_t bytes = SCALAR_BYTES);
    void setAllocationBuffer(void *buffer, size_t bytes = ALLOCATION_BYTES);

    /* Whether the buffers that it holds now are released with it. Streams keep their flags. */
    void triggerOwnership(bool isOwner);

    /* For gpuctx_raise and gpuctx_kernel_raise. */
    gpuctx_error_slot *errorReference();

    void release();
    bool isInitialized() const;
    int deviceId() const;

    /* For the rest of libgpuctx. */
    gpuctx *context() const;

  private:
    friend class LaunchContext;

    struct Destroy {
        void operator()(gpuctx *ctx) const noexcept;
    };
    using Created = std::unique_ptr<gpuctx, Destroy>;

    static Created create(int device);
    explicit ContextBuffers(Created created);
    void takeFrom(const ContextBuffers &other, gpuctx_status (*transfer)(gpuctx *, gpuctx *));

    Created _created; /* null in ofThisThread() */
    gpuctx_stream _exec = nullptr;
    gpuctx_stream _special = nullptr;
};

} // namespace sd

#endif
