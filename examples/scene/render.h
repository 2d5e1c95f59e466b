/* A tiny renderer that finds its scene by name, as a CUDA kernel and as a host function. */
#ifndef SCENE_RENDER_H
#define SCENE_RENDER_H

#include <gpuctx/gpuctx.h>
#include <gpuctx/table.cuh>

enum { WIDTH = 48, HEIGHT = 12 };

typedef struct disc {
    int x, y, radius, glyph;
} disc;

/* Pixels are twice as high as they are wide. */
GPUCTX_TABLE_INLINE char shade(int pixel, const disc *discs, size_t count, const char *background)
{
    char glyph = ' ';
    if (background)
        glyph = *background;
    for (size_t i = 0; i < count; i++) {
        int dx = pixel % WIDTH - discs[i].x;
        int dy = 2 * (pixel / WIDTH - discs[i].y);
        if (dx * dx + dy * dy <= discs[i].radius * discs[i].radius)
            glyph = (char)discs[i].glyph;
    }
    return glyph;
}

/* "discs" and "background" may be missing. "image" and "frames" are device-only. */
GPUCTX_TABLE_INLINE void render_pixel(const gpuctx_table_args *scene, int pixel)
{
    const gpuctx_descriptor *discs = gpuctx_table_lookup(scene, gpuctx_table_key("discs"));
    const gpuctx_descriptor *background =
        gpuctx_table_lookup(scene, gpuctx_table_key("background"));
    const gpuctx_descriptor *image = gpuctx_table_lookup(scene, gpuctx_table_key("image"));
    const gpuctx_descriptor *frames = gpuctx_table_lookup(scene, gpuctx_table_key("frames"));
    char *pixels = (char *)gpuctx_table_data(scene, image);
    int *counter = (int *)gpuctx_table_data(scene, frames);
    const disc *shapes = (const disc *)gpuctx_table_data(scene, discs);

    if (pixels)
        pixels[pixel] = shade(pixel, shapes, shapes ? discs->bytes / sizeof(disc) : 0,
                              (const char *)gpuctx_table_data(scene, background));
    if (counter && pixel == 0)
        ++*counter;
}

GPUCTX_BEGIN_DECLS

/* Queues the kernel, and gives CUDA's code. */
int render_on_gpu(gpuctx_stream stream, gpuctx_table_args scene);

GPUCTX_END_DECLS

#endif
