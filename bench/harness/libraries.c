/* A program calls a shared library through slots that the loader fills with addresses. Filling
 * them again switches libraries, so both run the same code of ours, through the same kind of call
 * as any user's program makes. */
#include "harness.h"
#include "stand_ins.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PREFIX "gpuctx_"
#define MOST_SLOTS 512
#define LEAST_PAIRED_ROUNDS 5

static struct slot {
    const char *symbol;
    void **place;
    void *addresses[BENCH_MAX_LIBRARIES];
} slots[MOST_SLOTS];

static size_t slot_count;
static int library_count = 1;
static int in_use;
static char baseline_name[64] = "baseline";

static uintptr_t dynamic_entry(Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_ptr; /* glibc has made the addresses absolute */
    return 0;
}

/* The loader may have made the slot read-only. */
static void make_writable(void **place)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    void *start = (void *)((uintptr_t)place / page * page);
    BENCH_REQUIRE(mprotect(start, page, PROT_READ | PROT_WRITE) == 0);
}

static void find_slots(uintptr_t base, Elf64_Sxword table_tag, Elf64_Sxword size_tag)
{
    const Elf64_Rela *table = (const Elf64_Rela *)dynamic_entry(table_tag);
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(DT_SYMTAB);
    const char *names = (const char *)dynamic_entry(DT_STRTAB);
    BENCH_REQUIRE(symbols && names);
    for (size_t i = 0; table && i < dynamic_entry(size_tag) / sizeof(*table); i++) {
        const char *symbol = names + symbols[ELF64_R_SYM(table[i].r_info)].st_name;
        if (strncmp(symbol, PREFIX, strlen(PREFIX)) != 0)
            continue;
        void **place = (void **)(base + table[i].r_offset);
        BENCH_REQUIRE(slot_count < MOST_SLOTS);
        slots[slot_count++] = (struct slot){.symbol = symbol, .place = place};
        make_writable(place);
    }
}

static int find_program_slots(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    find_slots(program->dlpi_addr, DT_JMPREL, DT_PLTRELSZ);
    find_slots(program->dlpi_addr, DT_RELA, DT_RELASZ); /* with -fno-plt */
    return 1;                                           /* the program is listed first */
}

static const char *path_in(const char *variable)
{
    const char *path = getenv(variable);
    return path && *path ? path : NULL;
}

/* With no path, gives the library that the program was linked with. */
static void *open_library(const char *path)
{
    void *handle = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : RTLD_NEXT;
    if (!handle)
        bench_fail("%s", dlerror());
    return handle;
}

static bool has_bursts(void *handle)
{
    return dlsym(handle, "gpuctx_burst_begin") != NULL;
}

static void load(int library, const char *path, unsigned flags)
{
    void *handle = open_library(path);
    bool is_old = !has_bursts(handle);
    for (size_t i = 0; i < slot_count; i++) {
        void *address = dlsym(handle, slots[i].symbol);
        if (is_old)
            address = bench_stand_in(library, slots[i].symbol, address, flags & BENCH_LAUNCHES);
        if (!address)
            bench_fail("%s", dlerror());
        slots[i].addresses[library] = address;
    }
}

static void load_baseline(const char *path, unsigned flags)
{
    if ((flags & BENCH_NEEDS_BURSTS) && !has_bursts(open_library(path)))
        return;
    load(BENCH_BASELINE, path, flags);
    if (slots[0].addresses[BENCH_BASELINE] == slots[0].addresses[BENCH_OUR_LIBRARY])
        bench_fail("%s is the library being measured; give a copy to compare it with itself", path);
    library_count = BENCH_MAX_LIBRARIES;
    bench_use_library(BENCH_BASELINE);
    (void)snprintf(baseline_name, sizeof(baseline_name), "baseline %s", gpuctx_version());
}

void bench_load_libraries(unsigned flags)
{
    const char *ours = path_in("BENCH_LIBRARY");
    const char *baseline = flags & BENCH_NO_BASELINE ? NULL : path_in("BENCH_BASELINE");
    if (!ours && !baseline)
        return;
    dl_iterate_phdr(find_program_slots, NULL);
    if (slot_count == 0)
        bench_fail("to choose a library, link the benchmarks with the shared one");
    load(BENCH_OUR_LIBRARY, ours, flags);
    if (baseline)
        load_baseline(baseline, flags);
    bench_use_library(BENCH_OUR_LIBRARY);
}

int bench_library_count(void)
{
    return library_count;
}

int bench_library(void)
{
    return in_use;
}

const char *bench_baseline_name(void)
{
    return baseline_name;
}

void bench_use_library(int library)
{
    for (size_t i = 0; i < slot_count; i++)
        *slots[i].place = slots[i].addresses[library];
    in_use = library;
}

bool bench_next_library(void)
{
    bench_use_library((in_use + 1) % library_count);
    return in_use != BENCH_OUR_LIBRARY;
}

int bench_library_at(int round, int turn)
{
    return (round + turn) % library_count;
}

int bench_rounds(int rounds)
{
    return library_count > 1 && rounds < LEAST_PAIRED_ROUNDS ? LEAST_PAIRED_ROUNDS : rounds;
}

void bench_shut_down_libraries(void)
{
    do {
        BENCH_OK(gpuctx_shutdown());
    } while (bench_next_library());
}
