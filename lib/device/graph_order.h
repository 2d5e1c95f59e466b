/* Whether a capturing stream's work is still in one line. The program can move the stream to any
 * place in the graph, and a new stream can have the handle of an old one. */
#ifndef GX_DEVICE_GRAPH_ORDER_H
#define GX_DEVICE_GRAPH_ORDER_H

#include "device/device.h"

/* Moves `front`, which starts empty, to where the stream is now. False unless that comes after all
 * of where it was. Needs the device guard. */
bool gx_graph_front_advance(gx_nodes *front, gpuctx_stream stream);

#endif
