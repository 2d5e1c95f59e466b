/* Giving back memory that has gone unused for option `idle_age`. */
#ifndef GX_LIFECYCLE_AGEING_H
#define GX_LIFECYCLE_AGEING_H

#include <stdbool.h>

/* One look at every pool, for the housekeeper. False if nothing is left that could come of age. */
bool gx_pools_age(void);

#endif
