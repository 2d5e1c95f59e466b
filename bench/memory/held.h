/* The rows of one trace: how much memory it takes, and whether it completes under a tight limit. */
#ifndef BENCH_HELD_H
#define BENCH_HELD_H

#include "trace.h"

void report_peak_held(const trace *script);
void report_tight_limit(const trace *script);

#endif
