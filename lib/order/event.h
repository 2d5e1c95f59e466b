/* The public events, with a small cache in each context. */
#ifndef GX_ORDER_EVENT_H
#define GX_ORDER_EVENT_H

#include "context/context.h"

void gx_event_cache_release(gx_event_cache *cache);

#endif
