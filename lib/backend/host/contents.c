/* Fresh memory is a private view of one small file of poison, repeated. So all of it reads as
 * poison, and only the system pages that get written cost anything. The offset in the file follows
 * the address, which lets the kernel merge neighbouring views. */
#include "backend/host/contents.h"

#include "base/units.h"
#include "base/wait.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Larger costs more at start-up; smaller uses up the process's 65,530 mappings sooner. */
#define FILE_BYTES (8 * GX_MIB)

/* A quarter of those mappings. Anonymous memory needs one however large it is. */
#define MOST_POISONED (128 * GX_GIB)

size_t gx_host_system_page(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool fill_with_poison(int file)
{
    if (ftruncate(file, (off_t)FILE_BYTES) != 0)
        return false;
    void *view = mmap(NULL, FILE_BYTES, PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (view == MAP_FAILED)
        return false;
    memset(view, GX_HOST_POISON, FILE_BYTES);
    munmap(view, FILE_BYTES);
    return true;
}

/* Made once and kept, or -1. */
static int poison_file(void)
{
    static int file = -1;
    if (file >= 0)
        return file;
    GX_NO_CANCEL();
    file = memfd_create("gpuctx-poison", MFD_CLOEXEC);
    if (file >= 0 && !fill_with_poison(file)) {
        close(file);
        file = -1;
    }
    return file;
}

static bool map_over(char *start, size_t bytes, int flags, int file, size_t offset)
{
    return mmap(start, bytes, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | flags, file, (off_t)offset) != MAP_FAILED;
}

static bool map_poison(char *start, size_t bytes)
{
    int file = poison_file();
    if (file < 0)
        return false;
    for (size_t done = 0; done < bytes;) {
        size_t offset = (uintptr_t)(start + done) % FILE_BYTES;
        size_t piece = gx_min(bytes - done, FILE_BYTES - offset);
        if (!map_over(start + done, piece, 0, file, offset)) {
            gx_host_map_nothing(start, bytes);
            return false;
        }
        done += piece;
    }
    return true;
}

bool gx_host_map_zeros(char *start, size_t bytes)
{
    if (!map_over(start, bytes, MAP_ANONYMOUS, -1, 0))
        return false;
    madvise(start, bytes, MADV_NOHUGEPAGE);
    return true;
}

static size_t bytes_in_use(void)
{
    size_t bytes = gx_host_pinned_bytes;
    for (int index = 0; index < GX_MAX_DEVICES; index++)
        bytes += gx_host_devices[index].used_bytes;
    return bytes;
}

bool gx_host_map_fresh(char *start, size_t bytes)
{
    if (gx_max(bytes, bytes_in_use()) > MOST_POISONED)
        return gx_host_map_zeros(start, bytes);
    return map_poison(start, bytes);
}

void gx_host_map_nothing(char *start, size_t bytes)
{
    /* This gives the views back too, but can fail in a process that has run out of mappings. */
    if (mmap(start, bytes, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
             0) != MAP_FAILED)
        return;
    mprotect(start, bytes, PROT_NONE);
    madvise(start, bytes, MADV_DONTNEED);
}

enum { MAGIC = 0x67787078 };

typedef struct note {
    int magic, device;
} note;

int gx_host_export_create(int device, size_t bytes)
{
    GX_NO_CANCEL();
    const note last = {MAGIC, device};
    int file = memfd_create("gpuctx-piece", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, &last, sizeof last, (off_t)bytes) == sizeof last)
        return file;
    close(file);
    return -1;
}

bool gx_host_export_describe(int file, int *device, size_t *bytes)
{
    GX_NO_CANCEL();
    struct stat about;
    note last;
    if (fstat(file, &about) != 0 || (size_t)about.st_size % GX_PAGE_BYTES != sizeof last)
        return false;
    *bytes = (size_t)about.st_size - sizeof last;
    if (pread(file, &last, sizeof last, (off_t)*bytes) != sizeof last)
        return false;
    *device = last.device;
    return last.magic == MAGIC;
}

bool gx_host_export_map(int file, char *start, size_t bytes)
{
    return mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, file, 0) !=
           MAP_FAILED;
}
