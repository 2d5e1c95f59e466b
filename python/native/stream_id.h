/* CUDA gives a destroyed stream's handle to the next one at once, while the old work still runs. */
#ifndef GX_NATIVE_STREAM_ID_H
#define GX_NATIVE_STREAM_ID_H

#include <gpuctx/types.h>

typedef unsigned long long gx_stream_id;

/* What tells the two apart. 0 while the stream is capturing, which asking would break, and on the
 * host backend. */
gx_stream_id gx_stream_id_of(gpuctx_stream stream);

#endif
