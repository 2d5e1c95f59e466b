#ifndef BENCH_SCALE_GROUPS_H
#define BENCH_SCALE_GROUPS_H

void cold_rows(void);
void bystander_rows(void);
void step_rows(void);
void bandwidth_rows(void);
void full_card_rows(void);
void scaled_full_card_rows(void);
void server_rows(void);
void known_stream_rows(void);
void unknown_stream_rows(void);
void many_stream_rows(void);

#endif
