/* Symbols and calling conventions are those of the Itanium C++ ABI, with libstdc++. */
#include "throw.h"

#include <dlfcn.h>
#include <string.h>

#define STD_STRING "St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"

/* Several times the size of a c10::Error. */
enum { ERROR_BYTES = 1024 };

typedef struct cxx_string {
    void *words[4];
} cxx_string;

typedef struct source_location {
    const char *function, *file;
    uint32_t line;
} source_location;

typedef void destructor(void *object);

static struct {
    void (*throw_runtime_error)(const char *message);
    void *(*allocate_exception)(size_t bytes);
    void (*throw_exception)(void *object, void *type, destructor *destroy);
    void (*string_create)(cxx_string *string, const char *text, const void *allocator);
    void (*string_destroy)(cxx_string *string);
    void (*error_create)(void *error, source_location where, cxx_string *message);
    void *out_of_memory_type;
    bool knows_c10;
} cxx;

static bool find(void *library, const char *symbol, void *slot)
{
    void *address = dlsym(library, symbol);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

bool gx_throw_prepare(void *library)
{
    cxx.knows_c10 =
        find(library, "__cxa_allocate_exception", &cxx.allocate_exception) &&
        find(library, "__cxa_throw", &cxx.throw_exception) &&
        find(library, "_ZN" STD_STRING "C1EPKcRKS3_", &cxx.string_create) &&
        find(library, "_ZN" STD_STRING "D1Ev", &cxx.string_destroy) &&
        find(library, "_ZN3c105ErrorC1ENS_14SourceLocationEN" STD_STRING "E", &cxx.error_create) &&
        find(library, "_ZTIN3c1016OutOfMemoryErrorE", &cxx.out_of_memory_type);
    return find(library, "_ZSt21__throw_runtime_errorPKc", &cxx.throw_runtime_error);
}

void gx_throw(const char *message)
{
    cxx.throw_runtime_error(message);
    __builtin_unreachable();
}

void gx_throw_out_of_memory(const char *message)
{
    if (!cxx.knows_c10)
        gx_throw(message);
    /* OutOfMemoryError adds nothing to Error, whose vtable starts with its destructor. */
    const char allocator = 0;
    cxx_string text;
    cxx.string_create(&text, message, &allocator);
    destructor ***error = cxx.allocate_exception(ERROR_BYTES);
    cxx.error_create(error, (source_location){__func__, "gpuctx", __LINE__}, &text);
    cxx.string_destroy(&text);
    cxx.throw_exception(error, cxx.out_of_memory_type, **error);
    __builtin_unreachable();
}
