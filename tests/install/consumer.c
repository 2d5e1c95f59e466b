/* A user's program: fills device memory, reads it back, and prints the library's version. */
#include <gpuctx/gpuctx.h>
#include <stdio.h>

int main(void)
{
    gpuctx *ctx;
    void *block;
    int value = 0;
    if (gpuctx_current(&ctx) || gpuctx_malloc(ctx, sizeof value, &block) ||
        gpuctx_fill(ctx, block, 0x2a, sizeof value) ||
        gpuctx_copy(ctx, &value, block, sizeof value) || gpuctx_sync(ctx) ||
        gpuctx_free(ctx, block) || gpuctx_shutdown()) {
        fprintf(stderr, "%s\n", gpuctx_last_error());
        return 1;
    }
    if (value != 0x2a2a2a2a) {
        fprintf(stderr, "read back %#x\n", (unsigned)value);
        return 1;
    }
    puts(gpuctx_version());
    return 0;
}
