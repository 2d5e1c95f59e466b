/* A ready cuBLAS handle for each context. Link with -lcublas. */
#ifndef GPUCTX_CUBLAS_HPP
#define GPUCTX_CUBLAS_HPP

#include <gpuctx/attachment.hpp>
#include <gpuctx/scratch.h>

#include <cublas_v2.h>

#include <cstring>
#include <functional>
#include <memory>
#include <vector>

namespace gpuctxx
{

/* Throws unless `status` is CUBLAS_STATUS_SUCCESS. The error's code() is that status. */
inline void check(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        check(gpuctx_fail(status == CUBLAS_STATUS_ALLOC_FAILED ? GPUCTX_ERR_NO_MEMORY
                                                               : GPUCTX_ERR_CUDA,
                          status, "cuBLAS: %s", cublasGetStatusString(status)));
}

namespace detail
{

class cublas_handle
{
  public:
    explicit cublas_handle(gpuctx_stream stream) : stream_(stream), handle_(create())
    {
        remember<cublasPointerMode_t>(cublasGetPointerMode, cublasSetPointerMode);
        remember<cublasMath_t>(cublasGetMathMode, cublasSetMathMode);
        remember<cublasAtomicsMode_t>(cublasGetAtomicsMode, cublasSetAtomicsMode);
        remember<int>(cublasGetSmCountTarget, cublasSetSmCountTarget);
#if CUBLAS_VERSION >= 120900
        remember<cublasEmulationStrategy_t>(cublasGetEmulationStrategy, cublasSetEmulationStrategy);
#endif
#if CUBLAS_VERSION >= 130100
        remember(cublasGetEmulationSpecialValuesSupport, cublasSetEmulationSpecialValuesSupport);
        remember(cublasGetFixedPointEmulationMantissaControl,
                 cublasSetFixedPointEmulationMantissaControl);
        remember(cublasGetFixedPointEmulationMaxMantissaBitCount,
                 cublasSetFixedPointEmulationMaxMantissaBitCount);
        remember(cublasGetFixedPointEmulationMantissaBitOffset,
                 cublasSetFixedPointEmulationMantissaBitOffset);
        remember(cublasGetFixedPointEmulationMantissaBitCountPointer,
                 cublasSetFixedPointEmulationMantissaBitCountPointer);
#endif
    }

    cublasHandle_t as_new(void *workspace, size_t bytes) const
    {
        check(cublasSetStream(handle_.get(), stream_));
        /* After the stream, because setting that drops the workspace. */
        check(cublasSetWorkspace(handle_.get(), workspace, bytes));
        for (const auto &restore : restorers_)
            check(restore());
        return handle_.get();
    }

  private:
    struct destroy {
        void operator()(cublasHandle_t handle) const noexcept
        {
            (void)cublasDestroy(handle);
        }
    };

    static cublasHandle_t create()
    {
        const char *backend = nullptr;
        check(gpuctx_backend(&backend));
        if (std::strcmp(backend, "cuda") != 0)
            check(gpuctx_fail(GPUCTX_ERR_NO_DEVICE, 0, "cuBLAS cannot run on the host backend"));
        cublasHandle_t handle = nullptr;
        check(cublasCreate(&handle));
        return handle;
    }

    /* A new handle is asked, since the environment can change its modes. */
    template <typename Mode>
    void remember(cublasStatus_t (*get)(cublasHandle_t, Mode *),
                  cublasStatus_t (*set)(cublasHandle_t, Mode))
    {
        Mode first{};
        check(get(handle_.get(), &first));
        restorers_.emplace_back(
            [set, handle = handle_.get(), first] { return set(handle, first); });
    }

    gpuctx_stream stream_;
    std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, destroy> handle_;
    std::vector<std::function<cublasStatus_t()>> restorers_;
};

} // namespace detail

/* The context's handle: on its exec stream, with the modes of a new handle, and with the memory of
 * gpuctx_library_workspace. Call this before each product, also in a capture and in the function of
 * op.call, and then set any mode that you need. It does not wait once the handle exists.
 *
 * The handle is an attachment, so do not destroy it. Use it with the context's device current.
 * A context from gpuctx_borrow shares its lender's handle, so the two must not use it at once. */
inline cublasHandle_t cublas(gpuctx *ctx = current())
{
    const auto &handle = attachment<detail::cublas_handle>(ctx);
    void *workspace = nullptr;
    size_t bytes = 0;
    check(gpuctx_library_workspace(ctx, &workspace, &bytes));
    return handle.as_new(workspace, bytes);
}

} // namespace gpuctxx

#endif
