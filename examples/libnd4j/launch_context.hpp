/* libnd4j's LaunchContext. It holds nothing: each call goes to the calling thread's buffers. */
#ifndef LIBND4J_LAUNCH_CONTEXT_HPP
#define LIBND4J_LAUNCH_CONTEXT_HPP

#include "check.hpp"
#include "context_buffers.hpp"

namespace sd
{

class LaunchContext
{
  public:
    static LaunchContext *defaultContext()
    {
        static LaunchContext context;

        return &context;
    }

    /* Makes `other` this thread's buffers, until it is destroyed on this thread or another is
     * swapped in. ContextBuffers::ofThisThread() brings the thread's own back. */
    static void swapContextBuffers(ContextBuffers &other)
    {
        check(gpuctx_bind(other._created.get()));
    }

    static void releaseBuffers()
    {
        buffers().release();
    }

    static bool isInitialized()
    {
        return buffers().isInitialized();
    }

    /* In a burst the stream comes only after the launches made before this call. So never keep it
     * across a launch: fetch it again, or call synchronize(). */
    gpuctx_stream *getCudaStream() const
    {
        return static_cast<gpuctx_stream *>(buffers().execStream());
    }

    gpuctx_stream *getCudaSpecialStream() const
    {
        return static_cast<gpuctx_stream *>(buffers().specialStream());
    }

    /* These borrow the stream, for the calling thread alone. */
    void setCudaStream(const gpuctx_stream *stream)
    {
        borrowStream(GPUCTX_EXEC, stream);
    }

    void setCudaSpecialStream(const gpuctx_stream *stream)
    {
        borrowStream(GPUCTX_SPECIAL, stream);
    }

    void *getReductionPointer() const
    {
        return buffers().reductionBuffer();
    }

    void *getScalarPointer() const
    {
        return buffers().scalarBuffer();
    }

    int *getAllocationPointer() const
    {
        return static_cast<int *>(buffers().allocationBuffer());
    }

    int getDeviceID() const
    {
        return buffers().deviceId();
    }

    gpuctx_error_slot *errorReference() const
    {
        return buffers().errorReference();
    }

    /* Runs `queue` as an op that a burst can hold. It takes the gpuctx_op, gives a status, and must
     * not throw. */
    template <typename Queue> void runOp(Queue queue) const
    {
        gpuctx_op op;

        check(gpuctx_op_begin(buffers().context(), 0, 0, GPUCTX_OP_NO_STREAM, &op));
        const gpuctx_status status = queue(op);
        check(status ? gpuctx_op_cancel(&op, status) : gpuctx_op_end(&op, 0, nullptr, 0));
    }

    /* For a kernel from NVRTC, or one for the host backend. */
    void launch(const gpuctx_launch &launch) const
    {
        runOp([&](const gpuctx_op &op) { return gpuctx_op_launch(&op, &launch); });
    }

    /* Replaces cudaStreamSynchronize, which knows nothing of held launches. */
    void synchronize() const
    {
        check(gpuctx_sync(buffers().context()));
    }

    /* Points to a cublasHandle_t on the exec stream, and starts any held launches as getCudaStream
     * does. It is defined in cublas_handle.cpp. */
    void *getCublasHandle() const;

    /* Any other library's handle, such as cuSOLVER's or cuDNN's. */
    void *getHandle(const gpuctx_attachment_type &type) const
    {
        void *handle = nullptr;

        check(gpuctx_attachment(buffers().context(), &type, &handle));
        return handle;
    }

  private:
    static ContextBuffers &buffers()
    {
        return ContextBuffers::ofThisThread();
    }

    static void borrowStream(gpuctx_stream_kind kind, const gpuctx_stream *stream)
    {
        if (!stream)
            throw std::runtime_error("LaunchContext: the pointer to the stream is null");
        check(gpuctx_adopt_stream(buffers().context(), kind, *stream, GPUCTX_BORROWED, nullptr));
    }
};

} // namespace sd

#endif
