/* An owner of a graph, and a guard for its capture. */
#ifndef GPUCTX_GRAPH_HPP
#define GPUCTX_GRAPH_HPP

#include <gpuctx/context.hpp>
#include <gpuctx/graph.h>

#include <memory>
#include <utility>

namespace gpuctxx
{

/* Movable. It is empty until it gets what capture::end returns. */
class graph
{
  public:
    /* Queues a replay on any context of the graph's device. */
    void launch(gpuctx *ctx = current())
    {
        check(gpuctx_graph_launch(ctx, get()));
    }

    /* For the C calls; NULL if it is empty. */
    gpuctx_graph *get() const noexcept
    {
        return graph_.get();
    }

  private:
    friend class capture;

    struct destroyer {
        void operator()(gpuctx_graph *handle) const noexcept
        {
            (void)gpuctx_graph_destroy(handle);
        }
    };

    std::unique_ptr<gpuctx_graph, destroyer> graph_;
};

/* Captures the exec stream until end() or update(), after which the capture is over even if they
 * throw. One that is left without either, as by an exception, is thrown away. */
class capture
{
  public:
    [[nodiscard]] explicit capture(gpuctx *ctx = current()) : capture(gpuctx_graph_begin(ctx), ctx)
    {
    }

    /* For a graph that shares its temporaries with `other`, which began this way too. An empty
     * `other` starts a new group. */
    [[nodiscard]] static capture sharing(const graph &other = {}, gpuctx *ctx = current())
    {
        return {gpuctx_graph_begin_sharing(ctx, other.get()), ctx};
    }

    capture(const capture &) = delete;
    capture &operator=(const capture &) = delete;

    ~capture()
    {
        abandon();
    }

    /* Ends the capture, and gives its graph. Nothing of it has run yet. */
    [[nodiscard]] graph end()
    {
        gpuctx_graph *handle = nullptr;
        finish(gpuctx_graph_end(capturing(), &handle));
        graph made;
        made.graph_.reset(handle);
        return made;
    }

    /* Puts the captured work in the place of `target`'s, whose steps must be of the same number,
     * kinds and order. If CUDA refuses, it throws and `target` is as it was. */
    void update(graph &target)
    {
        finish(gpuctx_graph_update(capturing(), target.get()));
    }

  private:
    capture(gpuctx_status begun, gpuctx *ctx) : ctx_(ctx)
    {
        check(begun);
    }

    gpuctx *capturing() const
    {
        if (!ctx_)
            check(gpuctx_fail(GPUCTX_ERR_STATE, 0, "the capture has ended already"));
        return ctx_;
    }

    void finish(gpuctx_status status)
    {
        try {
            check(status);
        } catch (...) {
            abandon();
            throw;
        }
        ctx_ = nullptr;
    }

    void abandon() noexcept
    {
        if (ctx_)
            (void)gpuctx_graph_end(std::exchange(ctx_, nullptr), nullptr);
    }

    gpuctx *ctx_;
};

} // namespace gpuctxx

#endif
