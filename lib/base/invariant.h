/* Invariants. The tests link a build with GX_ASSERTIONS; in any other, a condition is compiled
 * but never evaluated. */
#ifndef GX_BASE_INVARIANT_H
#define GX_BASE_INVARIANT_H

#ifdef GX_ASSERTIONS
#undef NDEBUG
#include <assert.h>
#define GX_ASSERTING 1
#define GX_ASSERT(condition) assert(condition)
#else
#define GX_ASSERTING 0
#define GX_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
