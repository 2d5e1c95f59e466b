/* Conjugate gradients on a five-point stencil, several solves at once on their own threads. */
#ifndef CG_H
#define CG_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* All four run the same kernels, and read the residual on the host after every iteration. */
typedef enum cg_way {
    CG_GPUCTX,         /* temporaries from scratch, a burst, and a published result */
    CG_PLAIN_LAUNCHES, /* cudaMallocAsync, kernel launches, and a copied scalar */
    CG_PLAIN_GRAPH,    /* the same with the launches and the copy in a graph */
    CG_GPUCTX_GRAPH    /* CG_GPUCTX with a captured iteration in place of the burst */
} cg_way;

/* Each thread solves a system of grid_side^2 unknowns once to warm up, then `solves` times.
 * `seconds` gets threads * solves timings. Returns how many solutions failed the check of their
 * residual on the CPU, and exits if a call fails. */
int cg_time(cg_way way, int grid_side, int threads, int solves, double *seconds);

GPUCTX_END_DECLS

#endif
