#include "mmul_helper.hpp"

#include "check.hpp"

#include <cublas_v2.h>
#include <gpuctx/gpuctx.hpp>

#include <cstring>
#include <memory>

namespace sd
{
namespace
{

void checkCublas(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        check(gpuctx_fail(GPUCTX_ERR_CUDA, static_cast<int>(status), "gemm: %s",
                          cublasGetStatusString(status)));
}

/* Not the handle of getCublasHandle: its users may change its modes, which are not in the key, and
 * their cublasSetStream drops the workspace. */
class Blas
{
  public:
    explicit Blas(gpuctx_stream stream)
    {
        void *workspace = nullptr;
        cublasHandle_t handle = nullptr;

        /* Not from the pool, since it stays with the stream after the context is released. */
        if (const cudaError_t error = cudaMalloc(&workspace, WORKSPACE_BYTES))
            check(gpuctx_fail(GPUCTX_ERR_CUDA, static_cast<int>(error), "gemm: %s",
                              cudaGetErrorString(error)));
        _workspace.reset(workspace);
        checkCublas(cublasCreate(&handle));
        _handle.reset(handle);
        checkCublas(cublasSetStream(handle, stream));
        checkCublas(cublasSetWorkspace(handle, workspace, WORKSPACE_BYTES));
    }

    cublasHandle_t handle() const
    {
        return _handle.get();
    }

  private:
    static constexpr size_t WORKSPACE_BYTES = 32 << 20;

    std::unique_ptr<void, cudaError_t (*)(void *)> _workspace{nullptr, cudaFree};
    std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> _handle{nullptr,
                                                                               cublasDestroy};
};

} // namespace

void MmulHelper::gemm(int m, int n, int k, float alpha, const float *a, const float *b, float beta,
                      float *c)
{
    /* The arguments are the key, so a burst repeats the product only if all of them come again. */
    const auto product = [](gpuctx *ctx, gpuctx_stream, int m, int n, int k, float alpha,
                            const float *a, const float *b, float beta, float *c) {
        checkCublas(cublasSgemm(gpuctxx::attachment<Blas>(ctx).handle(), CUBLAS_OP_N, CUBLAS_OP_N,
                                m, n, k, &alpha, a, m, b, k, &beta, c, m));
    };
    const char *backend = "";

    check(gpuctx_backend(&backend));
    if (std::strcmp(backend, "cuda") != 0)
        check(gpuctx_fail(GPUCTX_ERR_NO_DEVICE, 0, "gemm: cuBLAS needs a GPU"));

    gpuctxx::op<> op;
    op.call(product, m, n, k, alpha, a, b, beta, c);
    op.end(0);
}

} // namespace sd
