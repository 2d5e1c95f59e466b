/* The benchmarks of the device pool that need plain CUDA too: large blocks, and foreign streams. In
 * groups that fill the card, other than `bandwidth`, each side gives its memory back before the
 * other's turn, and a refused allocation is a result, which a row of refusals counts. */
#include "groups.h"
#include "harness/harness.h"

#define FILLS_THE_CARD (BENCH_NEEDS_GPU | BENCH_NO_BASELINE)

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"cold", cold_rows, FILLS_THE_CARD},
        {"bystander", bystander_rows, FILLS_THE_CARD},
        {"steps", step_rows, FILLS_THE_CARD},
        {"bandwidth", bandwidth_rows, FILLS_THE_CARD},
        {"full-card", full_card_rows, FILLS_THE_CARD},
        {"full-card-scaled", scaled_full_card_rows, FILLS_THE_CARD},
        {"server", server_rows, BENCH_NO_BASELINE},
        {"known-streams", known_stream_rows, 0},
        {"unknown-streams", unknown_stream_rows, BENCH_NEEDS_GPU},
        {"many-streams", many_stream_rows, FILLS_THE_CARD},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
