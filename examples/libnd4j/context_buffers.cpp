#include "context_buffers.hpp"

#include "affinity_manager.hpp"
#include "check.hpp"

#include <cstdio>

namespace sd
{

static gpuctx_resource_info describe(gpuctx *ctx, gpuctx_resource resource)
{
    gpuctx_resource_info info{};

    info.struct_size = sizeof info;
    check(gpuctx_get_resource_info(ctx, resource, &info));
    return info;
}

static void *scratch(gpuctx *ctx, gpuctx_slot slot)
{
    void *buffer = nullptr;

    check(gpuctx_scratch(ctx, slot, 0, &buffer));
    return buffer;
}

/* The slot's own buffer would be device memory, and a write from the host would crash. */
static void pinScalar(gpuctx *ctx)
{
    constexpr size_t bytes = ContextBuffers::SCALAR_BYTES;
    void *pinned = nullptr;

    if (describe(ctx, GPUCTX_RESOURCE_SCALAR).adopted)
        return;
    check(gpuctx_host_alloc(ctx, bytes, &pinned));

    const gpuctx_status status =
        gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, pinned, bytes, GPUCTX_OWNED, nullptr);
    if (status != GPUCTX_OK)
        (void)gpuctx_host_free(nullptr, pinned);
    check(status);
}

/* A loan fills the lender's empty slots with device memory, so the scalar is pinned first. */
static gpuctx_status borrow(gpuctx *borrower, gpuctx *lender)
{
    pinScalar(lender);
    return gpuctx_borrow(borrower, lender);
}

void ContextBuffers::Destroy::operator()(gpuctx *ctx) const noexcept
{
    if (gpuctx_destroy(ctx) != GPUCTX_OK)
        std::fprintf(stderr, "ContextBuffers: %s\n", gpuctx_last_error());
}

ContextBuffers::Created ContextBuffers::create(int device)
{
    gpuctx *ctx = nullptr;

    check(gpuctx_create(device, &ctx));
    return Created(ctx);
}

ContextBuffers &ContextBuffers::ofThisThread()
{
    thread_local ContextBuffers buffers{Created()};

    return buffers;
}

ContextBuffers::ContextBuffers(Created created) : _created(std::move(created))
{
}

ContextBuffers::ContextBuffers() : _created(create(AffinityManager::currentDeviceId()))
{
}

ContextBuffers::ContextBuffers(void *reduction, void *scalar, void *allocation, bool isOwner)
    : ContextBuffers()
{
    if (reduction)
        setReductionBuffer(reduction);
    if (scalar)
        setScalarBuffer(scalar);
    if (allocation)
        setAllocationBuffer(allocation);
    try {
        triggerOwnership(isOwner);
    } catch (...) {
        triggerOwnership(false);
        throw;
    }
}

ContextBuffers::ContextBuffers(const ContextBuffers &other) : _created(create(other.deviceId()))
{
    takeFrom(other, borrow);
}

/* NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): takeFrom handles it */
ContextBuffers &ContextBuffers::operator=(const ContextBuffers &other)
{
    takeFrom(other, borrow);
    return *this;
}

/* NOLINTNEXTLINE(bugprone-exception-escape): it is declared to throw */
ContextBuffers &ContextBuffers::operator=(ContextBuffers &&other) noexcept(false)
{
    takeFrom(other, gpuctx_move);
    return *this;
}

/* A context stays on its device, so following `other` to another takes a new one. */
void ContextBuffers::takeFrom(const ContextBuffers &other,
                              gpuctx_status (*transfer)(gpuctx *, gpuctx *))
{
    if (_created && deviceId() != other.deviceId()) {
        Created elsewhere = create(other.deviceId());
        check(transfer(elsewhere.get(), other.context()));
        _created = std::move(elsewhere);
    } else if (context() != other.context()) {
        check(transfer(context(), other.context()));
    }
}

gpuctx *ContextBuffers::context() const
{
    gpuctx *ctx = _created.get();

    if (!ctx)
        check(gpuctx_current(&ctx));
    return ctx;
}

void *ContextBuffers::execStream()
{
    check(gpuctx_exec_stream(context(), &_exec));
    return &_exec;
}

void *ContextBuffers::specialStream()
{
    check(gpuctx_special_stream(context(), &_special));
    return &_special;
}

void *ContextBuffers::reductionBuffer()
{
    return scratch(context(), GPUCTX_REDUCTION);
}

void *ContextBuffers::allocationBuffer()
{
    return scratch(context(), GPUCTX_ALLOCATION);
}

void *ContextBuffers::scalarBuffer()
{
    gpuctx *ctx = context();

    pinScalar(ctx);
    return scratch(ctx, GPUCTX_SCALAR);
}

void ContextBuffers::setReductionBuffer(void *buffer, size_t bytes)
{
    check(
        gpuctx_adopt_scratch(context(), GPUCTX_REDUCTION, buffer, bytes, GPUCTX_BORROWED, nullptr));
}

void ContextBuffers::setScalarBuffer(void *buffer, size_t bytes)
{
    check(gpuctx_adopt_scratch(context(), GPUCTX_SCALAR, buffer, bytes, GPUCTX_BORROWED, nullptr));
}

void ContextBuffers::setAllocationBuffer(void *buffer, size_t bytes)
{
    check(gpuctx_adopt_scratch(context(), GPUCTX_ALLOCATION, buffer, bytes, GPUCTX_BORROWED,
                               nullptr));
}

void ContextBuffers::triggerOwnership(bool isOwner)
{
    const gpuctx_ownership ownership = isOwner ? GPUCTX_OWNED : GPUCTX_BORROWED;
    gpuctx *ctx = context();

    for (const gpuctx_resource buffer :
         {GPUCTX_RESOURCE_REDUCTION, GPUCTX_RESOURCE_SCALAR, GPUCTX_RESOURCE_ALLOCATION})
        if (describe(ctx, buffer).present)
            check(gpuctx_set_ownership(ctx, buffer, ownership, nullptr));
}

gpuctx_error_slot *ContextBuffers::errorReference()
{
    gpuctx_error_slot *slot = nullptr;

    check(gpuctx_errors(context(), &slot));
    return slot;
}

void ContextBuffers::release()
{
    check(gpuctx_release(context()));
}

bool ContextBuffers::isInitialized() const
{
    return gpuctx_is_initialized(context()) != 0;
}

int ContextBuffers::deviceId() const
{
    return gpuctx_device(context());
}

} // namespace sd
