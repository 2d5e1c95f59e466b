#include "backend/host/export.h"

#include "base/wait.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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
