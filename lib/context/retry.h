/* The user's out-of-memory callback. It runs between two tries of the public call, when the first
 * has failed and, like any failed call, has changed nothing. So it may do whatever the program
 * could do between two calls. */
#ifndef GX_CONTEXT_RETRY_H
#define GX_CONTEXT_RETRY_H

#include "pool/oom.h"

/* One public call, over all its tries. */
typedef struct gx_tries {
    gx_refusal refusal;
    const void *named; /* the buffer, table or stream that it names; or NULL */
    bool named_has_ended;
    bool exhausted;       /* the callback was not seen to free anything, and gets no further call */
    int64_t freed_graphs; /* by the callback on that device, less those that it has made */
} gx_tries;

/* False if there is no callback, and inside a call that has begun its tries. */
bool gx_tries_are_needed(void);
void gx_tries_begin(gx_tries *tries);
void gx_tries_end(const gx_tries *tries);

/* Runs the callback if `status` is a refusal of device memory. True asks for another try. */
bool gx_tries_go_on(gx_tries *tries, gpuctx_status *status);

/* The first line of a public call that may allocate device memory. `call` is that call itself. */
#define GX_RETRY_AFTER_CALLBACK(call, named_object)                                                \
    do {                                                                                           \
        if (gx_likely(!gx_tries_are_needed()))                                                     \
            break;                                                                                 \
        gx_tries gx_own_tries __attribute__((cleanup(gx_tries_end))) = {.named = (named_object)};  \
        gx_tries_begin(&gx_own_tries);                                                             \
        gpuctx_status gx_status = (call);                                                          \
        while (gx_tries_go_on(&gx_own_tries, &gx_status))                                          \
            gx_status = (call);                                                                    \
        return gx_status;                                                                          \
    } while (0)

/* For the end of a buffer, a table or a stream, whose handle a further try could not check. */
void gx_oom_note_end(const void *object);

/* A graph that the callback destroys (+1) or makes (-1). Outside it, it does nothing. */
void gx_oom_count_graph(const gx_device *device, int sign);

#endif
