/* Throwing C++ exceptions from C, with the C++ runtime that PyTorch has loaded. That is the only
 * way for PyTorch's global allocator to fail, and this way the wheel needs no C++ compiler. */
#ifndef GX_THROW_H
#define GX_THROW_H

#include <gpuctx/types.h>
#include <stdbool.h>

/* Looks the runtime up in `library`, a dlopen handle of libc10_cuda. False if it cannot throw. */
GPUCTX_API bool gx_throw_prepare(void *library);

/* std::runtime_error, which Python sees as RuntimeError. */
void gx_throw(const char *message) __attribute__((noreturn));

/* c10::OutOfMemoryError; std::runtime_error if this PyTorch was built in a way that we don't know.
 */
void gx_throw_out_of_memory(const char *message) __attribute__((noreturn));

#endif
