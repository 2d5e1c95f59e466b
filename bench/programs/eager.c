#include "eager.h"

static size_t bytes_of(const nd_array *x)
{
    return nd_length(x) * sizeof(float);
}

nd_array eager_like(runner *on, nd_array x)
{
    return nd_dense(on->kind->allocate(on, bytes_of(&x)), x.rank, x.shape);
}

void eager_drop(runner *on, nd_array x)
{
    on->kind->release(on, x.data, bytes_of(&x));
}

void eager_replace(runner *on, nd_array *old, nd_array fresh)
{
    eager_drop(on, *old);
    *old = fresh;
}

nd_array eager_upload(runner *on, nd_array host)
{
    nd_array out = eager_like(on, host);
    on->kind->upload(on, out.data, host.data, bytes_of(&host));
    return out;
}

void eager_download(runner *on, float *host, nd_array x)
{
    on->kind->download(on, host, x.data, bytes_of(&x));
}

static nd_array map(runner *on, nd_map_kind kind, float a, const nd_array *x, float b,
                    const nd_array *y, const nd_array *z)
{
    nd_array out = eager_like(on, *x);
    nd_map job;
    BENCH_OK(nd_describe_map(kind, a, x, b, y, z, &out, &job));
    on->kind->map(on, &job);
    return out;
}

nd_array eager_axpby(runner *on, float a, nd_array x, float b, nd_array y)
{
    return map(on, ND_AXPBY, a, &x, b, &y, NULL);
}

nd_array eager_binary(runner *on, nd_map_kind kind, nd_array x, nd_array y)
{
    return map(on, kind, 0, &x, 0, &y, NULL);
}

nd_array eager_multiply_add(runner *on, float a, nd_array x, nd_array y, nd_array z)
{
    return map(on, ND_MULTIPLY_ADD, a, &x, 0, &y, &z);
}

nd_array eager_matmul(runner *on, float a, nd_array x, nd_array y)
{
    nd_array out = eager_like(on, nd_matrix(NULL, x.shape[0], y.shape[1]));
    nd_product job;
    BENCH_OK(nd_describe_product(a, &x, &y, &out, &job));
    on->kind->product(on, &job);
    return out;
}

nd_array eager_reduce(runner *on, nd_reduction_kind kind, nd_array x, nd_array y, int axis)
{
    nd_array out = eager_like(on, nd_select(x, axis, 0));
    nd_reduction job;
    BENCH_OK(nd_describe_axis(kind, &x, &y, axis, &out, &job));
    on->kind->reduce(on, &job, NULL);
    return out;
}

float eager_dot(runner *on, nd_array x, nd_array y)
{
    float value = 0;
    nd_reduction job;
    BENCH_OK(nd_describe_whole(ND_DOT, &x, &y, (nd_output){0}, &job));
    on->kind->reduce(on, &job, &value);
    return value;
}

void eager_begin(runner *on)
{
    if (on->kind->begin)
        on->kind->begin(on);
}

void eager_end(runner *on)
{
    if (on->kind->end)
        on->kind->end(on);
}

float eager_step(runner *on, step_function step, void *state, size_t state_bytes)
{
    return on->kind->step ? on->kind->step(on, step, state, state_bytes) : step(on, state);
}
