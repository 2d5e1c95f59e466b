/* All that a test program needs. It compiles as C and as CUDA C++.
 *
 *     static void frees_null(void)
 *     {
 *         CHECK_OK(gpuctx_free(test_current(), NULL));
 *     }
 *
 *     TEST_MAIN(TEST_CASE(frees_null))
 */
#ifndef TEST_SUPPORT_H
#define TEST_SUPPORT_H

#include <gpuctx/gpuctx.h>

GPUCTX_BEGIN_DECLS

#include "backend/backend.h"
#include "backend/host/host.h"
#include "base/units.h"

#include "support/bodies.h"
#include "support/check.h"
#include "support/foreign.h"
#include "support/hold.h"
#include "support/kernels.h"
#include "support/mallocs.h"
#include "support/neighbour.h"
#include "support/random.h"
#include "support/runner.h"
#include "support/setup.h"
#include "support/spy.h"
#include "support/subprocess.h"
#include "support/threads.h"

GPUCTX_END_DECLS

#endif
