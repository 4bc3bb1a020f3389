/* Preloaded into a daemon, so that a test can step its wall clock and hold back its syncs. See dials.rs. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct dials {
    _Atomic int64_t clock_step_seconds;
    _Atomic int64_t hold_syncs;
    _Atomic int64_t syncs_held;
};

static struct dials at_rest;
static struct dials *dials = &at_rest;

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("CHAOS_DIALS");
    if (!path) return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    dials = mmap(NULL, sizeof *dials, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (dials == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*_Atomic real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += dials->clock_step_seconds;
    return result;
}

static int sync_when_let(long call, int file) {
    if (dials->hold_syncs) dials->syncs_held++;
    while (dials->hold_syncs) usleep(5000);
    return syscall(call, file);
}

int fsync(int file) { return sync_when_let(SYS_fsync, file); }

int fdatasync(int file) { return sync_when_let(SYS_fdatasync, file); }
