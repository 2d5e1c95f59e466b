/* The example's ND-array ops, on both backends: every path of their kernels against the CPU. */
#include "support/support.h"

#include "../../examples/common/example.h"
#include "../../examples/ndarray/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLE_LENGTH 700000

static gpuctx *start(void)
{
    gpuctx *ctx = test_current();
    const nd_array empty = nd_vector(NULL, 0);
    float sum = 1;
    const gpuctx_status status = nd_sum(ctx, &empty, &sum);

    if (status == GPUCTX_ERR_NO_DEVICE)
        test_skip("%s", gpuctx_last_error());
    CHECK_OK(status);
    CHECK(sum == 0);
    return ctx;
}

static void check_op(gpuctx *ctx, sample data, trial_op op, nd_array x, nd_array y, int axis)
{
    trial test = trial_create(op, data, x, y, axis);

    CHECK(trial_check(ctx, &test, trial_run(ctx, &test)));
    trial_destroy(&test);
}

/* The dot's other operand is dense, and overlaps `x` only in part. */
static void check_all_ops(gpuctx *ctx, sample data, nd_array x)
{
    const nd_array y = nd_dense(data.device + 8, x.rank, x.shape);

    REQUIRE(CHECK_THAT(x.rank, >=, 0));
    check_op(ctx, data, TRIAL_SUM, x, y, 0);
    check_op(ctx, data, TRIAL_DOT, x, y, 0);
    if (nd_length(&x) > 0)
        check_op(ctx, data, TRIAL_ARGMAX, x, y, 0);
    if (x.rank > 0)
        check_op(ctx, data, TRIAL_SOFTMAX, x, y, 0);
    for (int axis = 0; axis < x.rank; axis++)
        check_op(ctx, data, TRIAL_SUM_AXIS, x, y, axis);
}

static void vectors_of_awkward_lengths_and_alignments(void)
{
    static const size_t lengths[] = {0, 1, 3, 4, 5, 255, 4095, 4096, 4099, 16383, 16384, 100003};
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, SAMPLE_LENGTH, 1);

    check_all_ops(ctx, data, nd_dense(data.device, 0, NULL));
    for (size_t i = 0; i < TEST_COUNT(lengths); i++)
        for (size_t skew = 0; skew < 2; skew++)
            check_all_ops(ctx, data, nd_vector(data.device + skew, lengths[i]));
    sample_destroy(ctx, data);
}

static void matrices_tall_wide_and_transposed(void)
{
    static const size_t shapes[][2] = {{0, 5}, {1, 9}, {33, 65}, {3, 40001}, {4100, 37}};
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, SAMPLE_LENGTH, 2);

    for (size_t i = 0; i < TEST_COUNT(shapes); i++) {
        const nd_array x = nd_matrix(data.device, shapes[i][0], shapes[i][1]);
        check_all_ops(ctx, data, x);
        check_all_ops(ctx, data, nd_swap_axes(x, 0, 1));
    }
    sample_destroy(ctx, data);
}

static void random_slices_of_four_axes(void)
{
    static const size_t shape[] = {7, 12, 9, 40};
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, SAMPLE_LENGTH, 3);
    test_random random = test_random_start(0);

    for (int round = 0; round < 40; round++) {
        nd_array x = nd_dense(data.device, 4, shape);
        for (int axis = 0; axis < 4; axis++) {
            const ptrdiff_t step = (ptrdiff_t)test_random_below(&random, 5) - 2;
            const size_t most = step % 2 ? shape[axis] : shape[axis] / 2;
            if (test_random_below(&random, 2))
                x = nd_slice(x, axis, step < 0 ? shape[axis] - 1 : 0,
                             1 + test_random_below(&random, most), step);
        }
        check_all_ops(ctx, data, nd_swap_axes(x, round % 4, round / 4 % 4));
    }
    sample_destroy(ctx, data);
}

/* Kernels in libnd4j's style may share the context with these ops. */
static void the_ticket_in_the_reduction_buffer_is_left_alone(void)
{
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, 2 << 20, 4);
    const nd_array x = nd_matrix(data.device, 4096, 512);
    char *buffer = NULL;
    unsigned ticket = 1;

    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, (void **)&buffer));
    check_op(ctx, data, TRIAL_SUM_AXIS, x, x, 0);
    CHECK_OK(gpuctx_copy(ctx, &ticket, buffer + GPUCTX_REDUCTION_TICKET_OFFSET, sizeof ticket));
    CHECK_THAT(ticket, ==, 0);
    sample_destroy(ctx, data);
}

static void a_small_sum_takes_no_scratch(void)
{
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, 4096, 5);
    const nd_array x = nd_vector(data.device, 4096);
    const size_t live_bytes = test_stats(gpuctx_device(ctx)).live_bytes;

    check_op(ctx, data, TRIAL_SUM, x, x, 0);
    CHECK_THAT(test_stats(gpuctx_device(ctx)).live_bytes, ==, live_bytes);
    sample_destroy(ctx, data);
}

static nd_array upload(gpuctx *ctx, const float *values, size_t length)
{
    float *device = NULL;

    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_ALLOCATION, length * sizeof *values, (void **)&device));
    CHECK_OK(gpuctx_copy(ctx, device, values, length * sizeof *values));
    return nd_vector(device, length);
}

static void argmax_takes_the_first_of_equals_and_raises_on_nan(void)
{
    gpuctx *ctx = start();
    nd_array x = upload(ctx, (const float[]){1, 5, 2, 5, 5, 0, 5, 5, 5}, 9);
    nd_peak peak = {0};

    CHECK_OK(nd_argmax(ctx, &x, &peak));
    CHECK(peak.index == 1 && peak.value == 5);
    x = upload(ctx, (const float[]){-INFINITY, -INFINITY}, 2);
    CHECK_OK(nd_argmax(ctx, &x, &peak));
    CHECK_THAT(peak.index, ==, 0);

    x = upload(ctx, (const float[]){1, NAN, 7, 2, 3, 4, 5, 6, 9}, 9);
    CHECK_STATUS(nd_argmax(ctx, &x, &peak), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("NaN");
    CHECK_THAT(gpuctx_last_code(), ==, ND_ERROR_NAN);
    CHECK_OK(gpuctx_sync(ctx));
}

static void softmax_in_place_survives_extreme_values(void)
{
    gpuctx *ctx = start();
    float values[] = {-INFINITY, 3000, -INFINITY, 3000, -3000};
    const nd_array x = upload(ctx, values, 5);

    CHECK_OK(nd_softmax(ctx, &x, &x));
    CHECK_OK(gpuctx_copy(ctx, values, x.data, sizeof values));
    for (size_t i = 0; i < 5; i++)
        CHECK(values[i] == (i % 2 ? 0.5F : 0));
}

static void a_captured_chain_reads_new_data_on_each_replay(void)
{
    const size_t length = 50000;
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, 2 * length + 1, 6);
    const nd_array total = nd_matrix(data.device, 2, length / 2);
    const nd_array shares = nd_matrix(data.device + length, 2, length / 2);
    float *on_device = data.device + 2 * length;
    gpuctx_graph *graph = NULL;
    gpuctx_result result;

    CHECK_OK(gpuctx_fill(ctx, total.data, 0, length * sizeof(float)));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(nd_softmax(ctx, &shares, &shares));
    CHECK_OK(nd_axpby(ctx, 1, &total, 3, &shares, &total));
    CHECK_OK(nd_queue_sum(ctx, &shares, nd_to_device(on_device)));
    CHECK_OK(gpuctx_result_create(ctx, &result));
    CHECK_OK(nd_queue_sum(ctx, &total, nd_to_result(result)));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));

    /* Each of the two rows of a softmax adds up to 1. */
    for (int replay = 1; replay <= 3; replay++) {
        float sum = 0;
        CHECK_OK(gpuctx_graph_launch(ctx, graph));
        CHECK_OK(gpuctx_result_wait(ctx, result, &sum, sizeof sum));
        CHECK(fabsf(sum - 6.0F * (float)replay) < 1e-3F);
        CHECK_OK(gpuctx_copy(ctx, &sum, on_device, sizeof sum));
        CHECK(fabsf(sum - 2) < 1e-4F);
    }
    CHECK_OK(gpuctx_graph_destroy(graph));
    sample_destroy(ctx, data);
}

static nd_array new_array(gpuctx *ctx, int rank, const size_t *shape)
{
    nd_array out = nd_dense(NULL, rank, shape);

    REQUIRE_OK(gpuctx_malloc(ctx, nd_length(&out) * sizeof(float), (void **)&out.data));
    REQUIRE_OK(gpuctx_fill(ctx, out.data, 0xff, nd_length(&out) * sizeof(float)));
    return out;
}

/* Frees both. */
static void check_array(gpuctx *ctx, nd_array out, double *expected)
{
    const size_t length = nd_length(&out);
    float *values = example_calloc(length, sizeof *values);
    size_t wrong = 0;

    CHECK_OK(gpuctx_copy(ctx, values, out.data, length * sizeof *values));
    for (size_t i = 0; i < length; i++)
        wrong += !(fabs(values[i] - expected[i]) <= 1e-4 + 1e-6 * fabs(expected[i]));
    CHECK_THAT(wrong, ==, 0);
    CHECK_OK(gpuctx_free(ctx, out.data));
    free(values);
    free(expected);
}

static void maps_read_broadcast_and_selected_views(void)
{
    enum { MULTIPLY, DIVIDE, EQUAL, MULTIPLY_ADD, MAPS };
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, 1000, 7);
    const nd_array cube = nd_dense(data.device, 3, (const size_t[]){5, 7, 9});
    const nd_array x = nd_select(cube, 1, 2);
    const nd_array y = nd_broadcast(nd_select(x, 0, 3), 0, 5);
    const nd_array z = nd_broadcast(nd_vector(data.device + 500, 5), 1, 9);
    nd_array outs[MAPS];
    double *expected[MAPS];

    for (int map = 0; map < MAPS; map++) {
        outs[map] = new_array(ctx, x.rank, x.shape);
        expected[map] = example_calloc(nd_length(&x), sizeof(double));
    }
    CHECK_OK(nd_multiply(ctx, &x, &y, &outs[MULTIPLY]));
    CHECK_OK(nd_divide(ctx, &x, &y, &outs[DIVIDE]));
    CHECK_OK(nd_equal(ctx, &x, &y, &outs[EQUAL]));
    CHECK_OK(nd_multiply_add(ctx, -3, &x, &y, &z, &outs[MULTIPLY_ADD]));
    for (size_t i = 0; i < nd_length(&x); i++) {
        const double from_x = data.host[(i / 9 * 7 + 2) * 9 + i % 9];
        const double from_y = data.host[(3 * 7 + 2) * 9 + i % 9];
        expected[MULTIPLY][i] = from_x * from_y;
        expected[DIVIDE][i] = from_x / from_y;
        expected[EQUAL][i] = i / 9 == 3;
        expected[MULTIPLY_ADD][i] = -3 * from_x * from_y + data.host[500 + i / 9];
    }
    for (int map = 0; map < MAPS; map++)
        check_array(ctx, outs[map], expected[map]);
    sample_destroy(ctx, data);
}

static void check_along_axis(gpuctx *ctx, sample data, nd_array x, nd_array y, int axis)
{
    const size_t rows = x.shape[1 - axis];
    const size_t length = x.shape[axis];
    const nd_array dots = new_array(ctx, 1, &rows);
    const nd_array places = new_array(ctx, 1, &rows);
    double *xs = sample_gather(data, &x);
    double *ys = sample_gather(data, &y);
    double *expected_dots = example_calloc(rows, sizeof(double));
    double *expected_places = example_calloc(rows, sizeof(double));

    CHECK_OK(nd_dot_axis(ctx, &x, &y, axis, &dots));
    CHECK_OK(nd_argmax_axis(ctx, &x, axis, &places));
    for (size_t row = 0; row < rows; row++) {
        double largest = -INFINITY;
        for (size_t k = 0; k < length; k++) {
            const size_t at = axis ? row * length + k : k * rows + row;
            expected_dots[row] += xs[at] * ys[at];
            expected_places[row] = xs[at] > largest ? (double)k : expected_places[row];
            largest = fmax(largest, xs[at]);
        }
    }
    check_array(ctx, dots, expected_dots);
    check_array(ctx, places, expected_places);
    free(ys);
    free(xs);
}

static void dots_and_argmaxes_along_each_axis(void)
{
    static const size_t shapes[][2] = {{1, 9}, {33, 65}, {3, 40001}};
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, SAMPLE_LENGTH, 8);

    for (size_t i = 0; i < TEST_COUNT(shapes); i++) {
        const nd_array x = nd_matrix(data.device, shapes[i][0], shapes[i][1]);
        const nd_array y = nd_matrix(data.device + 200000, shapes[i][1], shapes[i][0]);
        for (int axis = 0; axis < 2; axis++)
            check_along_axis(ctx, data, x, nd_swap_axes(y, 0, 1), axis);
    }
    sample_destroy(ctx, data);
}

/* With gaps between its rows, or between its columns. */
static nd_array factor(float *data, size_t rows, size_t columns, bool transposed)
{
    if (transposed)
        return nd_swap_axes(nd_slice(nd_matrix(data, columns, rows + 3), 1, 1, rows, 1), 0, 1);
    return nd_slice(nd_matrix(data, rows, columns + 3), 1, 1, columns, 1);
}

static void check_product(gpuctx *ctx, sample data, float a, nd_array x, nd_array y)
{
    const size_t depth = x.shape[1];
    const size_t columns = y.shape[1];
    const nd_array out = new_array(ctx, 2, (const size_t[]){x.shape[0], columns});
    const gpuctx_status status = nd_matmul(ctx, a, &x, &y, &out);

    if (status == GPUCTX_ERR_NO_DEVICE)
        test_skip("%s", gpuctx_last_error());
    CHECK_OK(status);

    double *xs = sample_gather(data, &x);
    double *ys = sample_gather(data, &y);
    double *expected = example_calloc(nd_length(&out), sizeof(double));
    for (size_t i = 0; i < nd_length(&out); i++)
        for (size_t k = 0; k < depth; k++)
            expected[i] += a * xs[i / columns * depth + k] * ys[k * columns + i % columns];
    check_array(ctx, out, expected);
    free(ys);
    free(xs);
}

/* In a burst, a product that comes again is repeated without a call, unless its scalar is new. */
static void products_of_every_layout_in_and_out_of_a_burst(void)
{
    static const size_t shapes[][3] = {{1, 1, 1}, {5, 7, 3}, {1, 9, 4},   {6, 1, 2},
                                       {4, 0, 3}, {0, 2, 3}, {8, 300, 16}};
    gpuctx *ctx = start();
    const sample data = sample_create(ctx, 20000, 9);

    for (size_t i = 0; i < 4 * TEST_COUNT(shapes); i++) {
        const size_t *shape = shapes[i / 4];
        const nd_array x = factor(data.device, shape[0], shape[1], i & 1);
        const nd_array y = factor(data.device + 10000, shape[1], shape[2], i & 2);
        check_product(ctx, data, 0.5F, x, y);
        CHECK_OK(gpuctx_burst_begin(ctx));
        for (int round = 0; round < 5; round++)
            check_product(ctx, data, round < 4 ? 0.5F : -1, x, y);
        CHECK_OK(gpuctx_burst_end(ctx, GPUCTX_OK));
    }
    sample_destroy(ctx, data);
}

static size_t launches_through_graphs(void)
{
    static const char name[] = "\"graph_launches\": ";
    char *report = NULL;
    size_t launches = 0;

    REQUIRE_OK(gpuctx_report(GPUCTX_JSON, &report));
    for (const char *at = report; (at = strstr(at, name)); at++)
        launches += strtoul(at + strlen(name), NULL, 10);
    free(report);
    return launches;
}

/* An op that took its stream would start the launches before it, and leave no chain. */
static void every_kind_of_op_is_held_in_a_burst(void)
{
    enum { ROUNDS = 10, LAUNCHES = 4, ROUNDS_TO_LEARN = 2 };
    gpuctx *ctx = start();
    const nd_array x = upload(ctx, (const float[]){1, 2, 3, 4}, 4);
    float sum = 0;

    test_stop_burst_clock();
    CHECK_OK(gpuctx_burst_begin(ctx));
    for (int round = 0; round < ROUNDS; round++) {
        CHECK_OK(nd_softmax(ctx, &x, &x));
        CHECK_OK(nd_axpby(ctx, 1, &x, (float)round, &x, &x));
        CHECK_OK(nd_sum(ctx, &x, &sum));
        CHECK(fabsf(sum - (float)(round + 1)) < 1e-4F);
    }
    CHECK_OK(gpuctx_burst_end(ctx, GPUCTX_OK));
    CHECK_THAT(launches_through_graphs(), >=, (ROUNDS - ROUNDS_TO_LEARN) * LAUNCHES);
}

static void bad_products_and_axes_are_refused_with_the_cause(void)
{
    gpuctx *ctx = start();
    const nd_array x = upload(ctx, (const float[8]){0}, 8);
    const nd_array square = nd_matrix(x.data, 2, 2);
    const nd_array transposed = nd_swap_axes(square, 0, 1);
    const nd_array wide = nd_matrix(x.data, 2, 4);
    const nd_array sparse = nd_slice(wide, 1, 0, 2, 2);
    const nd_array one = nd_select(x, 0, 0);
    const nd_array endless = nd_broadcast(one, 0, (1 << 24) + 1);

    CHECK_STATUS(nd_matmul(ctx, 1, &x, &square, &square), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("x needs 2 axes");
    CHECK_STATUS(nd_matmul(ctx, 1, &wide, &square, &square), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("2 x 4 times 2 x 2");
    CHECK_STATUS(nd_matmul(ctx, 1, &square, &sparse, &square), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("columns of y");
    CHECK_STATUS(nd_matmul(ctx, 1, &square, &square, &transposed), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("rows of out");
    CHECK_STATUS(nd_multiply_add(ctx, 1, &x, &x, &square, &x), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("z has 2 axes");
    CHECK_STATUS(nd_argmax_axis(ctx, &endless, 0, &one), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("not 16777217");
}

static void bad_arrays_are_refused_with_the_cause(void)
{
    gpuctx *ctx = start();
    const nd_array x = upload(ctx, (const float[]){1, 2, 3, 4}, 4);
    const nd_array shorter = nd_slice(x, 0, 0, 3, 1);
    const nd_array square = nd_matrix(x.data, 2, 2);
    const nd_array empty = nd_slice(x, 0, 0, 0, 1);
    const nd_array bad_views[] = {
        nd_slice(x, 0, 1, 4, 1), nd_slice(x, 0, 1, 3, -1),           nd_slice(x, 1, 0, 1, 1),
        nd_swap_axes(x, 0, 1),   nd_matrix(x.data, SIZE_MAX / 2, 4), nd_select(x, 0, 4),
        nd_broadcast(x, 2, 1),   nd_broadcast(x, 0, SIZE_MAX / 2)};
    nd_peak peak = {0};

    for (size_t i = 0; i < TEST_COUNT(bad_views); i++) {
        CHECK_STATUS(nd_sum(ctx, &bad_views[i], &peak.value), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("not a valid view");
    }
    CHECK_STATUS(nd_dot(ctx, &x, &shorter, &peak.value), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("has length 3, and needs 4");
    CHECK_STATUS(nd_softmax(ctx, &x, &square), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("has 2 axes, and needs 1");
    CHECK_STATUS(nd_sum_axis(ctx, &square, 2, &x), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("no axis 2");
    CHECK_STATUS(nd_argmax(ctx, &empty, &peak), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("empty");
    CHECK_STATUS(nd_sum(ctx, &x, NULL), GPUCTX_ERR_INVALID);
    CHECK_OK(nd_sum(ctx, &x, &peak.value));
    CHECK(peak.value == 10);
}

TEST_MAIN(TEST_CASE(vectors_of_awkward_lengths_and_alignments),
          TEST_CASE(matrices_tall_wide_and_transposed), TEST_CASE(random_slices_of_four_axes),
          TEST_CASE(the_ticket_in_the_reduction_buffer_is_left_alone),
          TEST_CASE(a_small_sum_takes_no_scratch),
          TEST_CASE(argmax_takes_the_first_of_equals_and_raises_on_nan),
          TEST_CASE(softmax_in_place_survives_extreme_values),
          TEST_CASE(a_captured_chain_reads_new_data_on_each_replay),
          TEST_CASE(maps_read_broadcast_and_selected_views),
          TEST_CASE(dots_and_argmaxes_along_each_axis),
          TEST_CASE(products_of_every_layout_in_and_out_of_a_burst),
          TEST_CASE(every_kind_of_op_is_held_in_a_burst),
          TEST_CASE(bad_products_and_axes_are_refused_with_the_cause),
          TEST_CASE(bad_arrays_are_refused_with_the_cause))
