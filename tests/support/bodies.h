/* A body for gpuctx_op_run, on either backend. On CUDA it needs TEST_BODIES among a program's
 * sources. */
#ifndef TEST_BODIES_H
#define TEST_BODIES_H

#include <gpuctx/burst.h>
#include <stdbool.h>

/* It does each part whose first member is set, in this order. */
typedef struct test_body {
    char *gathered; /* as test_op_gather, from `zeroed` */
    size_t step;
    char *zeroed;
    size_t bytes;

    gpuctx_error_slot *errors;
    int code;

    uint32_t *word; /* as fold 0 */
    uint32_t a;
    gpuctx_result result; /* gets the new word, before the word does */
} test_body;

/* Whether bodies can run here. On CUDA, the first call loads their kernels on device 0. */
bool test_bodies_prepare(void);

/* Each is one op with GPUCTX_OP_NO_STREAM. The second goes as if a resident kernel had long paid.
 */
gpuctx_status test_op_body(gpuctx *ctx, unsigned blocks, test_body body);
gpuctx_status test_op_resident(gpuctx *ctx, test_body body);

/* Makes the context's next bodies go so too, however long its waits have taken. */
void test_favour_resident(gpuctx *ctx);

/* What bodies_cuda.cu has. */
bool test_cuda_bodies_load(void);
gpuctx_status test_cuda_body(const gpuctx_op *op, unsigned blocks, const test_body *body);

#endif
