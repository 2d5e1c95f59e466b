/* The thread that gives unused memory back. It exists only while there is some to watch.
 *
 * A warm free tells nobody. So before the thread ends it advances the epoch, which sends each
 * thread's next call down its slow path, and the end of any such call brings the thread back.
 *
 * It checks for a reset before it touches a stream or an event, and unmapping is safe during one.
 * After a reset, the pool's pieces go back at the next call on that device. */
#ifndef GX_BASE_HOUSEKEEPER_H
#define GX_BASE_HOUSEKEEPER_H

#include "base/atomic.h"

#include <stdbool.h>

/* It looks this many times in one `idle_age`. */
enum { GX_LOOKS_PER_AGE = 4 };

extern atomic_bool gx_housekeeper_wanted;

void gx_housekeeper_start(void);

/* Memory may have fallen idle. It calls no driver, and any of the library's locks may be held. */
static inline void gx_housekeeper_wake(void)
{
    if (gx_unlikely(gx_peek(gx_housekeeper_wanted)))
        gx_housekeeper_start();
}

/* There is memory that could age, so the next wake counts. */
void gx_housekeeper_request(void);

/* Has it look now, with the options as they are. */
void gx_housekeeper_hurry(void);

/* Ends it until the next request. At the process's exit, it waits only briefly. */
void gx_housekeeper_stop(void);

#endif
