#ifndef ND_BALANCE_H
#define ND_BALANCE_H

#include <stdbool.h>

/* Times an eager program with plain launches and in a burst, on one thread and on `most_threads`,
 * and prints a table. True if every answer is right. */
bool balance_show(int most_threads);

#endif
