/* The one method of LaunchContext that needs cuBLAS. */
#include "launch_context.hpp"

#include <cublas_v2.h>

#include <cstring>

namespace sd
{

static void destroyHandle(void *object, void * /*user*/)
{
    const std::unique_ptr<cublasHandle_t> handle(static_cast<cublasHandle_t *>(object));

    cublasDestroy(*handle);
}

static gpuctx_status refuse(cublasStatus_t status)
{
    return gpuctx_fail(GPUCTX_ERR_CUDA, static_cast<int>(status), "getCublasHandle: %s",
                       cublasGetStatusString(status));
}

static gpuctx_status createHandle(gpuctx *ctx, void * /*user*/, void **object)
{
    const char *backend = "";
    gpuctx_stream stream = nullptr;

    check(gpuctx_backend(&backend));
    if (std::strcmp(backend, "cuda") != 0)
        return gpuctx_fail(GPUCTX_ERR_NO_DEVICE, 0, "getCublasHandle: cuBLAS needs a GPU");
    check(gpuctx_exec_stream(ctx, &stream));

    auto handle = std::make_unique<cublasHandle_t>();
    if (const cublasStatus_t status = cublasCreate(handle.get()))
        return refuse(status);
    if (const cublasStatus_t status = cublasSetStream(*handle, stream)) {
        cublasDestroy(*handle);
        return refuse(status);
    }
    *object = handle.release();
    return GPUCTX_OK;
}

void *LaunchContext::getCublasHandle() const
{
    static const gpuctx_attachment_type type = {sizeof type, createHandle, destroyHandle, nullptr};

    return getHandle(type);
}

} // namespace sd
