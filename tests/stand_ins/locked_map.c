// Preloaded into gpudog, it stands in for a process that holds the lock on its memory map: reads of
// that process block for as long as the setting "map_of_PID" says "hang".

#define _GNU_SOURCE
#include "settings.h"
#include <sys/syscall.h>
#include <sys/uio.h>

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals,
                         const struct iovec *remote, unsigned long remotes, unsigned long flags) {
    char name[32];
    snprintf(name, sizeof name, "map_of_%d", pid);
    failure(-1, name);
    return syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
}
