/* Telling when a capture has ended. Its id does not: two captures into one graph have the same. So
 * an empty stream of our own joins the capture, and is capturing for exactly as long as that is. */
#ifndef GX_DEVICE_WITNESS_H
#define GX_DEVICE_WITNESS_H

#include "device/device.h"

/* Gives a number for the capture that the stream is in. */
gpuctx_status gx_witness_join(gx_device *device, gpuctx_stream stream, gx_id *witness);

enum { GX_ANY_WITNESS = 0 };
bool gx_witness_is_capturing(gx_id witness);

/* For a thread that ends: others may now use its witnesses. */
void gx_witnesses_leave(void);

void gx_witnesses_close(gx_device *device, bool handles_alive);

#endif
