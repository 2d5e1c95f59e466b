/* The only way up. A lower folder notices one of these events, and lifecycle/ has the steps.
 * The table is bound when the library is linked, so it works before any constructor has run. */
#ifndef GX_BASE_LIFECYCLE_H
#define GX_BASE_LIFECYCLE_H

#include <gpuctx/types.h>
#include <stdbool.h>

struct gx_device;
struct gx_launch_queue;

typedef struct gx_lifecycle_table {
    void (*backend_started)(void);
    void (*device_opened)(struct gx_device *device);    /* no lock is held */
    void (*device_was_reset)(struct gx_device *device); /* its open_lock is held */
    void (*context_is_stale)(gpuctx *ctx);              /* it is from before a reset */
    void (*stream_goes_out)(gpuctx *ctx);               /* of a context that is in a burst */
    void (*end_queue)(struct gx_launch_queue *queue);   /* its stream's record ends; may be NULL */
    void (*thread_exits)(void *thread);
    void (*process_exits)(void);
    void (*limit_changed)(void);
    bool (*memory_ages)(void); /* false if there is none left to watch */

    /* Starts the launches that bursts hold for this stream, or with NULL for any of the device. */
    void (*start_held)(struct gx_device *device, gpuctx_stream stream);

    /* Frees the device's constants and workspaces that nobody has; true if it did. No lock is held.
     */
    bool (*drop_unused)(struct gx_device *device);

    /* Gives the device's idle and cached memory to the driver, as far as it can; true if it gave
     * any. Any lock above `upkeep` may be held. */
    bool (*give_back_idle)(struct gx_device *device);
} gx_lifecycle_table;

extern const gx_lifecycle_table gx_lifecycle;

#endif
