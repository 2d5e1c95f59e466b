/* gx_copy_arrays as a built-in function of Python. Through ctypes, a small copy would take a tenth
 * longer. These names are of the stable ABI, so the wheel needs no Python.h and suits any version.
 */
#include "copy.h"

#include <sys/types.h>

typedef struct python_object python_object;

typedef struct python_method {
    const char *name;
    python_object *(*function)(python_object *self, python_object *const *arguments, ssize_t count);
    int flags;
    const char *help;
} python_method;

enum { METH_FASTCALL = 0x80 };

/* Weak, because they come from the interpreter and not from a library that is linked. */
#define FROM_PYTHON __attribute__((weak, visibility("default")))
FROM_PYTHON int PyCapsule_IsValid(python_object *capsule, const char *name);
FROM_PYTHON void *PyCapsule_GetPointer(python_object *capsule, const char *name);
FROM_PYTHON void *PyLong_AsVoidPtr(python_object *number);
FROM_PYTHON python_object *PyLong_FromLong(long number);
FROM_PYTHON python_object *PyErr_Occurred(void);
FROM_PYTHON void *PyEval_SaveThread(void);
FROM_PYTHON void PyEval_RestoreThread(void *thread);

/* A DLPack capsule, or an address. */
static const gx_tensor *tensor_in(python_object *object)
{
    return PyCapsule_IsValid(object, "dltensor") ? PyCapsule_GetPointer(object, "dltensor")
                                                 : PyLong_AsVoidPtr(object);
}

static python_object *copy(python_object *self, python_object *const *arguments, ssize_t count)
{
    (void)self;
    (void)count;
    const gx_tensor *dst = tensor_in(arguments[0]);
    const gx_tensor *src = tensor_in(arguments[1]);
    gpuctx_stream stream = PyLong_AsVoidPtr(arguments[2]);
    if (PyErr_Occurred())
        return NULL;
    void *thread = PyEval_SaveThread();
    int result = gx_copy_arrays(dst, src, stream);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(result);
}

GPUCTX_API python_method gx_copy_method = {"copy_arrays", copy, METH_FASTCALL, NULL};
