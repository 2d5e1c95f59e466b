/* The kernels of kernels.h as PTX. */
#include "support/internal.h"

#include <cuda.h>
#include <stdio.h>

#define HEAD ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry "

static const char set[] =
    HEAD "set(.param .u64 dst, .param .u32 byte, .param .u64 bytes) {"
         ".reg .u64 start, count, i, step, at; .reg .u32 value, t, n, b, g; .reg .pred over;"
         "ld.param.u64 start, [dst]; ld.param.u32 value, [byte]; ld.param.u64 count, [bytes];"
         "mov.u32 t, %tid.x; mov.u32 n, %ntid.x; mov.u32 b, %ctaid.x; mov.u32 g, %nctaid.x;"
         "mad.lo.u32 t, b, n, t; cvt.u64.u32 i, t; mul.wide.u32 step, n, g;"
         "AGAIN: setp.ge.u64 over, i, count; @over ret;"
         "add.u64 at, start, i; st.u8 [at], value; add.u64 i, i, step; bra AGAIN; }";

static const char gather[] =
    HEAD "gather(.param .u64 dst, .param .u64 src, .param .u64 step) {"
         ".reg .u64 to, from, apart, i; .reg .u32 value;"
         "ld.param.u64 to, [dst]; ld.param.u64 from, [src]; ld.param.u64 apart, [step];"
         "mov.u32 value, %tid.x; cvt.u64.u32 i, value; mad.lo.u64 from, i, apart, from;"
         "add.u64 to, to, i; ld.u8 value, [from]; st.u8 [to], value; ret; }";

#define FOLD                                                                                       \
    HEAD "%s(.param .u64 x, .param .u32 a) { .reg .u64 at; .reg .u32 value, more;"                 \
         "ld.param.u64 at, [x]; ld.param.u32 more, [a]; add.u32 more, more, %u;"                   \
         "ld.u32 value, [at]; mad.lo.u32 value, value, 31, more; st.u32 [at], value; ret; }"

#define DRIVER(name, ...) ((__typeof__(&(name)))test_cuda_entry(#name))(__VA_ARGS__)

bool test_cuda_kernel(unsigned index, const char *name, gpuctx_launch *launch)
{
    char fold[512];
    (void)snprintf(fold, sizeof fold, FOLD, name, index);
    const char *text = index == TEST_SET ? set : index == TEST_GATHER ? gather : fold;
    CUlibrary library = NULL;
    CUmodule module = NULL;
    if (index % 2)
        return !DRIVER(cuModuleLoadData, &module, text) &&
               !DRIVER(cuModuleGetFunction, &launch->function, module, name);
    return !DRIVER(cuLibraryLoadData, &library, text, NULL, NULL, 0, NULL, NULL, 0) &&
           !DRIVER(cuLibraryGetKernel, &launch->kernel, library, name);
}
