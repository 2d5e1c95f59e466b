/* The pieces of mapped memory that other processes may have descriptors for.
 *
 * An offer is its owner's, which is any number but usually a block's address. It must be withdrawn
 * before the memory is freed. A piece keeps its number for as long as any offer has it, and so
 * while it stays the same memory. */
#ifndef GX_NATIVE_OFFERS_H
#define GX_NATIVE_OFFERS_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

/* What a receiver shows for one piece. */
typedef struct gx_ticket {
    uint64_t owner, secret[2], piece;
} gx_ticket;

/* Gives a new descriptor for the piece at `start`, or -1. */
typedef int gx_exporter(uintptr_t start);

GPUCTX_API gx_exporter gx_export_piece;

/* Adds a piece to the owner's offer, unless that has it. False if it cannot be exported. `mark`
 * tells it from other memory that has been at `start`, in case an owner was late to withdraw. */
GPUCTX_API bool gx_offer_piece(uintptr_t owner, uintptr_t start, uint64_t mark,
                               gx_exporter *exporter, gx_ticket *ticket);

/* It calls no CUDA, and an owner with no offer costs little. */
GPUCTX_API void gx_offer_withdraw(uintptr_t owner);

/* A new descriptor, or -1 if that piece is not on offer. */
int gx_offer_redeem(const gx_ticket *ticket);

/* Starts a thread that answers tickets on this datagram socket, which has SO_PASSCRED. Gives an
 * errno. */
GPUCTX_API int gx_offers_serve(int bound_socket);

GPUCTX_END_DECLS

#endif
