/* NVRTC compiles device.cuh alone, and beside what generated sources bring. No case needs a GPU. */
#include "support/support.h"

#include "compile.h"
#include "source.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const ours[] = {"-I" GPUCTX_INCLUDE_DIR, NULL};
static const char *const ours_and_cudas[] = {"-I" GPUCTX_INCLUDE_DIR, "-I" CUDA_INCLUDE_DIR,
                                             "-I" CUDA_INCLUDE_DIR "/cccl", NULL};

static bool compiles(const char *before, const char *after, const char *const *includes)
{
    char *kernel = jit_count_if_source("x > 0");
    char source[4096];
    const int length = snprintf(source, sizeof source, "%s\n%s\n%s\n", before, kernel, after);

    free(kernel);
    REQUIRE(CHECK_THAT(length, <, sizeof source));
    void *cubin = jit_compile(source, JIT_ANY_ARCHITECTURE, includes);
    const bool has_compiled = cubin != NULL;
    free(cubin);
    return has_compiled;
}

static void check_before_and_after(const char *text, const char *const *includes)
{
    CHECK(compiles(text, "", includes));
    CHECK(compiles("", text, includes));
}

static void our_include_path_is_needed_and_enough(void)
{
    CHECK(compiles("", "", ours));
    CHECK(!compiles("", "", (const char *const[]){NULL}));
}

static void beside_typedefs_made_of_long(void)
{
    check_before_and_after("typedef unsigned long uint64_t, uintptr_t, size_t;\n"
                           "typedef long int64_t, ptrdiff_t;\n"
                           "typedef unsigned uint32_t;\n"
                           "typedef int int32_t;",
                           ours);
}

static void beside_typedefs_made_of_long_long(void)
{
    check_before_and_after("typedef unsigned long long uint64_t, uintptr_t;\n"
                           "typedef long long int64_t;\n"
                           "typedef unsigned int uint32_t;\n"
                           "typedef signed int int32_t;",
                           ours);
}

static void beside_macros_of_those_names(void)
{
    CHECK(compiles("#define uint64_t unsigned long", "__device__ uint64_t mine;", ours));
}

static void beside_cccls_integers(void)
{
    check_before_and_after("#include <cuda/std/cstdint>\n"
                           "using cuda::std::uint32_t;\n"
                           "using cuda::std::uint64_t;",
                           ours_and_cudas);
}

static void beside_half_floats_which_it_can_publish(void)
{
    const char *kernel = "#include <cuda_fp16.h>\n"
                         "__global__ void publish(__half2 pair, gpuctx_op op)\n"
                         "{ gpuctx_kernel_publish(op.result, pair); }";

    CHECK(compiles("#include <cuda_fp16.h>", kernel, ours_and_cudas));
    CHECK(compiles("", kernel, ours_and_cudas));
}

/* The host passes the struct byte by byte. */
static void an_op_has_the_hosts_layout(void)
{
    char assertion[256];

    snprintf(assertion, sizeof assertion,
             "static_assert(sizeof(gpuctx_op) == %zu && alignof(gpuctx_op) == %zu &&"
             " sizeof(gpuctx_result) == %zu && sizeof(gpuctx_error_slot) == %zu, \"layout\");",
             sizeof(gpuctx_op), _Alignof(gpuctx_op), sizeof(gpuctx_result),
             sizeof(gpuctx_error_slot));
    CHECK(compiles("", assertion, ours));
}

TEST_MAIN(TEST_CASE(our_include_path_is_needed_and_enough), TEST_CASE(beside_typedefs_made_of_long),
          TEST_CASE(beside_typedefs_made_of_long_long), TEST_CASE(beside_macros_of_those_names),
          TEST_CASE(beside_cccls_integers), TEST_CASE(beside_half_floats_which_it_can_publish),
          TEST_CASE(an_op_has_the_hosts_layout))
