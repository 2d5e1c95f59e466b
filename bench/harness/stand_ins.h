/* For a library from before bursts: what takes the place of the calls that it lacks. */
#ifndef BENCH_STAND_INS_H
#define BENCH_STAND_INS_H

#include <stdbool.h>

/* The address that a program gets for `symbol`. `found` is the library's own, or NULL; so is the
 * result if nothing can stand in. With `launches`, the ops of examples/ndarray run as they did in
 * that library's time, by a plain launch on the op's stream. Without, a missing call fails. */
void *bench_stand_in(int library, const char *symbol, void *found, bool launches);

#endif
