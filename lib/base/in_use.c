#include "base/in_use.h"

GX_THREAD_LOCAL const gx_in_use *gx_innermost_in_use;
GX_THREAD_LOCAL const gx_interruption *gx_interrupted;

gpuctx_status gx_fail_in_use(const char *what)
{
    return gx_fail(GPUCTX_ERR_STATE,
                   "the out-of-memory callback has interrupted %s, which is using %s; "
                   "free something else, or do this after that call",
                   gx_interrupted->call_name, what);
}
