// Preloaded into gpudog, it stands in for a process that holds the lock on its memory map: reads of
// that process block for as long as the setting "map_of_PID" says "hang".

#define _GNU_SOURCE
#include "settings.h"
#include <dlfcn.h>
#include <sys/syscall.h>

long syscall(long call, ...) {
    static long (*real)(long, ...);
    long words[6];
    va_list list;
    va_start(list, call);
    for (int i = 0; i < 6; i++) {
        words[i] = va_arg(list, long);
    }
    va_end(list);
    if (call == SYS_process_vm_readv) {
        char name[32];
        snprintf(name, sizeof name, "map_of_%ld", words[0]);
        failure(-1, name);
    }
    real = real ? real : dlsym(RTLD_NEXT, "syscall");
    return real(call, words[0], words[1], words[2], words[3], words[4], words[5]);
}
