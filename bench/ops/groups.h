#ifndef BENCH_OPS_GROUPS_H
#define BENCH_OPS_GROUPS_H

void lookup_rows(void);
void sum_rows(void);
void thread_rows(void);
void footprint_rows(void);
void event_rows(void);
void chain_rows(void);
void solver_rows(void);

#endif
