/* A planted fault for overrun.sh. Usage: overrun BYTES EXTRA
 * A kernel writes all of a pooled block of BYTES bytes, and EXTRA more. */
#include <cstdio>
#include <cstdlib>
#include <gpuctx/gpuctx.h>

static __global__ void write_bytes(char *block, size_t count)
{
    for (size_t i = threadIdx.x; i < count; i += blockDim.x)
        block[i] = 1;
}

static void must(gpuctx_status status)
{
    if (status == GPUCTX_OK)
        return;
    std::fprintf(stderr, "%s\n", gpuctx_last_error());
    std::exit(1);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        std::fprintf(stderr, "usage: %s BYTES EXTRA\n", argv[0]);
        return 2;
    }
    const size_t bytes = std::strtoul(argv[1], nullptr, 10);
    const size_t extra = std::strtoul(argv[2], nullptr, 10);
    gpuctx *ctx;
    gpuctx_stream stream;
    void *blocks[3]; /* the middle one has live neighbours */
    must(gpuctx_current(&ctx));
    must(gpuctx_exec_stream(ctx, &stream));
    for (void *&block : blocks)
        must(gpuctx_malloc(ctx, bytes, &block));
    write_bytes<<<1, 256, 0, stream>>>(static_cast<char *>(blocks[1]), bytes + extra);
    must(gpuctx_sync(ctx));
    for (void *block : blocks)
        must(gpuctx_free(ctx, block));
    must(gpuctx_shutdown());
    return 0;
}
