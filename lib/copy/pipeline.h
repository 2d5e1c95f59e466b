/* Copies between pageable memory and a device, through a ring of pinned chunks. */
#ifndef GX_COPY_PIPELINE_H
#define GX_COPY_PIPELINE_H

#include "copy/queue.h"

/* An upload has read `host` when it returns, and a download has filled it. GPUCTX_NOT_READY, with
 * nothing done, if there is no pinned memory to be had. Needs the device guard. */
gpuctx_status gx_pipeline_run(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                              bool upload);

#endif
