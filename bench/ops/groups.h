#ifndef BENCH_OPS_GROUPS_H
#define BENCH_OPS_GROUPS_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

void lookup_rows(void);
void op_rows(void);
void constant_rows(void);
void shape_rows(void);
void sum_rows(void);
void thread_rows(void);
void footprint_rows(void);
void event_rows(void);
void chain_rows(void);
void solver_rows(void);
void raise_rows(void);

GPUCTX_END_DECLS

#endif
