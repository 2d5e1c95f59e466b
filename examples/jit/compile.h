/* Compiling CUDA source with NVRTC, which needs no GPU. */
#ifndef JIT_COMPILE_H
#define JIT_COMPILE_H

/* Where the headers are when the program runs. `make` names the source tree and its toolkit. */
#ifndef GPUCTX_INCLUDE_DIR
#define GPUCTX_INCLUDE_DIR "/usr/local/include"
#endif
#ifndef CUDA_INCLUDE_DIR
#define CUDA_INCLUDE_DIR "/usr/local/cuda/include"
#endif

/* An architecture that NVRTC 12 and 13 both compile for. */
#define JIT_ANY_ARCHITECTURE 75

/* Gives a cubin, which the caller frees. `architecture` is 90 for sm_90, and `includes` is a list
 * of -I options that ends in NULL. After an error or a warning it prints them, and gives NULL. */
void *jit_compile(const char *source, int architecture, const char *const *includes);

#endif
