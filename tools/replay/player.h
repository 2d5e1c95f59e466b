/* Plays records on the library, through its public calls. */
#ifndef REPLAY_PLAYER_H
#define REPLAY_PLAYER_H

#include "findings.h"
#include "index.h"

/* Starts as all zero but for `found.file`. */
typedef struct trace_player {
    number_index blocks, contexts;
    uint64_t contexts_made;
    bool run_ended;
    findings found;
} trace_player;

/* GPUCTX_ERR_NO_MEMORY if the record does not fit. After any failure `found.failure` says why. */
gpuctx_status player_play(trace_player *player, const trace_record *record);

/* Completes the findings, as of the last record, and gives everything back. */
void player_finish(trace_player *player);

#endif
