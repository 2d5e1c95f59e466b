/* Renders a scene of named arrays as they are added, changed and removed, and checks each frame
 * against the CPU. With GPUCTX_BACKEND=host it needs no GPU. */
#include "render.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void stop(const char *why, int status)
{
    fprintf(stderr, "scene: %s\n", why);
    exit(status);
}

static void check(gpuctx_status status)
{
    if (status != GPUCTX_OK)
        stop(gpuctx_last_error(), EXIT_FAILURE);
}

static void render_on_host(void *scene)
{
    for (int pixel = 0; pixel < WIDTH * HEIGHT; pixel++)
        render_pixel(scene, pixel);
}

/* A host function reads `scene` when it runs. */
static void launch(gpuctx *ctx, gpuctx_table_args *scene)
{
    const char *backend = NULL;
    check(gpuctx_backend(&backend));
    if (strcmp(backend, "host") == 0) {
        check(gpuctx_launch_host(ctx, render_on_host, scene));
        return;
    }
#ifdef SCENE_HAS_KERNEL
    gpuctx_stream stream = NULL;
    check(gpuctx_exec_stream(ctx, &stream));
    if (render_on_gpu(stream, *scene) != 0)
        stop("the kernel did not launch", EXIT_FAILURE);
#else
    stop("built without nvcc; set GPUCTX_BACKEND=host", 77);
#endif
}

static void read_array(gpuctx *ctx, gpuctx_table *table, const char *name, void *host)
{
    gpuctx_descriptor descriptor;
    gpuctx_table_args args;
    check(gpuctx_table_find(ctx, table, name, &descriptor));
    check(gpuctx_table_get_args(ctx, table, &args));
    check(gpuctx_copy(ctx, host, gpuctx_table_data(&args, &descriptor), descriptor.bytes));
}

/* The last three arguments say what the table should hold by now. */
static void show_frame(gpuctx *ctx, gpuctx_table *table, const char *title, const disc *discs,
                       size_t count, const char *background)
{
    gpuctx_table_args scene;
    check(gpuctx_table_get_args(ctx, table, &scene)); /* uploads what changed */
    launch(ctx, &scene);

    char image[WIDTH * HEIGHT];
    read_array(ctx, table, "image", image);
    printf("%s (generation %llu)\n", title, (unsigned long long)scene.generation);
    for (int row = 0; row < HEIGHT; row++)
        printf("%.*s\n", WIDTH, image + row * WIDTH);
    for (int pixel = 0; pixel < WIDTH * HEIGHT; pixel++)
        if (image[pixel] != shade(pixel, discs, count, background))
            stop("the frame differs from the CPU's", EXIT_FAILURE);
}

int main(void)
{
    gpuctx *ctx = NULL;
    gpuctx_table *table = NULL;
    check(gpuctx_current(&ctx));
    check(gpuctx_table_create(ctx, 2, &table));
    check(gpuctx_table_set(ctx, table, "image", NULL, WIDTH * HEIGHT, 0));
    check(gpuctx_table_set(ctx, table, "frames", NULL, sizeof(int), 0));

    disc discs[] = {{10, 5, 8, '#'}, {34, 7, 6, 'o'}};
    check(gpuctx_table_set(ctx, table, "discs", discs, sizeof discs[0], 0));
    check(gpuctx_table_set(ctx, table, "background", ".", 1, 0));
    show_frame(ctx, table, "added", discs, 1, ".");

    discs[0].x += 12;
    check(gpuctx_table_set(ctx, table, "discs", discs, sizeof discs[0], 0));
    show_frame(ctx, table, "changed", discs, 1, ".");

    check(gpuctx_table_set(ctx, table, "discs", discs, sizeof discs, 0));
    show_frame(ctx, table, "resized", discs, 2, ".");

    check(gpuctx_table_remove(table, "background", NULL));
    show_frame(ctx, table, "removed", discs, 2, NULL);

    int frames = 0;
    read_array(ctx, table, "frames", &frames);
    if (frames != 4)
        stop("an update lost what the kernel wrote", EXIT_FAILURE);
    printf("the kernel counted %d frames\n", frames);
    check(gpuctx_table_destroy(ctx, table));
    check(gpuctx_shutdown());
    return 0;
}
