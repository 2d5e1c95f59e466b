#ifndef BENCH_MEMORY_GROUPS_H
#define BENCH_MEMORY_GROUPS_H

void device_rows(void);
void pinned_rows(void);
void handoff_rows(void);
void population_rows(void);
void replay_rows(void);
void held_rows(void);
void limit_rows(void);
void contended_rows(void);
void pinned_held_rows(void);
void pinned_thread_rows(void); /* a part of the group above */
void tiles_rows(void);
void turn_rows(void);

#endif
