/* Which edition of constants a device, and each of its contexts, is at. */
#ifndef GX_COPY_CONSTANTS_H
#define GX_COPY_CONSTANTS_H

#include "context/context.h"

/* Lets go of the device's edition if nobody else has it; true if it did. No lock may be held. */
bool gx_constants_trim(gx_device *device);

#endif
