/* A held launch as plain bytes, so that one comparison tells whether a node already has it. */
#ifndef GX_BURST_RECORD_H
#define GX_BURST_RECORD_H

#include "backend/backend.h"

/* The captured work of a library call. */
typedef struct gx_captured_call {
    gx_id id; /* never given twice by one queue */
    gx_native_graph graph;
    gx_native_exec exec;
} gx_captured_call;

typedef struct gx_record {
    size_t bytes;              /* of all of it: a multiple of 8, with no byte left unset */
    gx_captured_call captured; /* all zero for a kernel */
    gpuctx_launch launch;      /* without the address of its arguments */
    uint16_t sizes[];          /* of each argument; their values follow */
} gx_record;

typedef gpuctx_argument gx_arguments[GPUCTX_MAX_ARGUMENTS];

size_t gx_record_bytes(const gpuctx_launch *launch);
void gx_record_write(gx_record *record, size_t bytes, const gpuctx_launch *launch);

/* The launch points into the record and into `arguments`. */
gpuctx_launch gx_record_read(const gx_record *record, gx_arguments arguments);

/* Only the one that the backend reads is set: see launch.c. */
static inline uintptr_t gx_kernel_of(const gpuctx_launch *launch)
{
    return (uintptr_t)launch->function | (uintptr_t)launch->kernel | (uintptr_t)launch->host;
}

/* "the launch of NAME", for a message. */
void gx_describe_launch(const gpuctx_launch *launch, char *text, size_t room);

#endif
