/* libgpuctx for C++17: owners and guards over the C calls, with exceptions in place of statuses.
 * This header includes all that host code needs, and no header of CUDA's.
 *
 * - The rules and comments of the C calls hold here too.
 * - Whatever takes a context takes it last, and defaults to the current one.
 * - An array or a graph may pass between threads and outlive its context. A guard or a result stays
 *   with the context that it was made on, and ends before that does.
 * - No destructor throws or waits for the device. */
#ifndef GPUCTX_HPP
#define GPUCTX_HPP

#include <gpuctx/array.hpp>
#include <gpuctx/attachment.hpp>
#include <gpuctx/body.hpp>
#include <gpuctx/burst.hpp>
#include <gpuctx/context.hpp>
#include <gpuctx/error.hpp>
#include <gpuctx/gpuctx.h>
#include <gpuctx/graph.hpp>
#include <gpuctx/op.hpp>
#include <gpuctx/result.hpp>
#include <gpuctx/scratch.hpp>

#endif
