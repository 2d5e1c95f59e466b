/* libgpuctx: per-thread GPU execution contexts. This header includes all that host code needs. */
#ifndef GPUCTX_H
#define GPUCTX_H

#include <gpuctx/adapters.h>
#include <gpuctx/buffer.h>
#include <gpuctx/burst.h>
#include <gpuctx/context.h>
#include <gpuctx/copy.h>
#include <gpuctx/devices.h>
#include <gpuctx/event.h>
#include <gpuctx/export.h>
#include <gpuctx/graph.h>
#include <gpuctx/library.h>
#include <gpuctx/memory.h>
#include <gpuctx/op.h>
#include <gpuctx/order.h>
#include <gpuctx/ownership.h>
#include <gpuctx/pool.h>
#include <gpuctx/result.h>
#include <gpuctx/scratch.h>
#include <gpuctx/table.h>
#include <gpuctx/types.h>

#endif
