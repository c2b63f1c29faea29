// Stands in for libnvidia-ml.so.1. With OLD_DRIVER it has only the first version of each call.

#define _GNU_SOURCE
#include "settings.h"
#include <time.h>

enum { NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, XID_EVENT = 8 };
#define RESERVED (512ull << 20)

typedef const char *handle;
static char devices[MOST_GPUS];
static int index_of(handle device) { return (int)(device - devices); }

// The setting "all" applies to every query of a GPU.
static int query(handle device, const char *name, const char *otherwise, char *text) {
    const int error = failure(index_of(device), "all");
    return error ? error : read_setting(index_of(device), name, otherwise, text);
}

static int integer(handle device, const char *name, const char *otherwise, unsigned *value) {
    char text[LONGEST_TEXT];
    const int error = query(device, name, otherwise, text);
    *value = error ? 0 : (unsigned)atoi(text);
    return error;
}

// As NVML does, it clears all of these and uses a few bytes. Losing one of those ends the process.
static char tables[12 << 20];
enum { KEPT_EVERY = 700001 };

int nvmlInit_v2(void) {
    memset(tables, 0, sizeof tables);
    for (size_t place = 0; place < sizeof tables; place += KEPT_EVERY) {
        tables[place] = 1;
    }
    return failure(-1, "init");
}

int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    char text[LONGEST_TEXT];
    const int error = read_setting(-1, "version", "580.95", text);
    snprintf(version, size, "%.30s", text);
    return error;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = number(-1, "count", 1);
    for (size_t place = 0; place < sizeof tables; place += KEPT_EVERY) {
        if (!tables[place]) {
            abort();
        }
    }
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device) {
    *device = devices + index;
    return failure(index, "handle");
}

int nvmlDeviceGetName(handle device, char *name, unsigned size) {
    char text[LONGEST_TEXT];
    const int error = query(device, "name", "NVIDIA Stand-in", text);
    snprintf(name, size, "%.60s", error ? "" : text);
    return error;
}

int nvmlDeviceGetUUID(handle device, char *uuid, unsigned size) {
    char prefix[LONGEST_TEXT];
    read_setting(index_of(device), "uuid_prefix", "GPU-", prefix);
    snprintf(uuid, size, "%.4sa0%02x0000-0000-0000-0000-000000000000", prefix, index_of(device));
    return failure(index_of(device), "all");
}

struct pci {
    char legacy[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
};

int nvmlDeviceGetPciInfo_v3(handle device, struct pci *pci) {
    *pci = (struct pci){.bus = 0x10 + index_of(device)};
    return 0;
}

int nvmlDeviceGetMinorNumber(handle device, unsigned *minor) {
    *minor = number(index_of(device), "minor", index_of(device));
    return 0;
}

#define INTEGER(function, name, otherwise)                                                         \
    int function(handle device, unsigned *value) { return integer(device, name, otherwise, value); }

INTEGER(nvmlDeviceGetPowerUsage, "power", "120000")
INTEGER(nvmlDeviceGetEnforcedPowerLimit, "power_limit", "700000")
INTEGER(nvmlDeviceGetNumGpuCores, "cores", "1024")
INTEGER(nvmlDeviceGetComputeMode, "mode", "0")
INTEGER(nvmlDeviceGetDisplayActive, "display", "0")

INTEGER(nvmlDeviceGetCurrPcieLinkGeneration, "pcie_generation", "5")
INTEGER(nvmlDeviceGetCurrPcieLinkWidth, "pcie_lanes", "16")
INTEGER(nvmlDeviceGetMaxPcieLinkGeneration, "best_generation", "5")
INTEGER(nvmlDeviceGetMaxPcieLinkWidth, "best_lanes", "16")
INTEGER(nvmlDeviceGetEncoderUtilization, "encoder", "error 3")
INTEGER(nvmlDeviceGetDecoderUtilization, "decoder", "error 3")
INTEGER(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending", "error 3")
INTEGER(nvmlDeviceGetMigMode, "mig", "0")
INTEGER(nvmlDeviceGetMaxMigDeviceCount, "mig_slots", "7")

int nvmlDeviceGetUtilizationRates(handle device, unsigned *rates) {
    rates[1] = number(index_of(device), "memory_traffic", 30);
    return integer(device, "utilisation", "0", rates);
}

// A setting for each of several things: NAME0, NAME1 and so on.
#define NUMBERED(function, name, otherwise)                                                        \
    int function(handle device, unsigned which, unsigned *value) {                                 \
        char setting[32];                                                                          \
        snprintf(setting, sizeof setting, name "%u", which);                                       \
        return integer(device, setting, otherwise, value);                                         \
    }
NUMBERED(nvmlDeviceGetFanSpeed_v2, "fan", "error 3")
NUMBERED(nvmlDeviceGetNvLinkState, "nvlink", "error 3")
NUMBERED(nvmlDeviceGetPcieThroughput, "pcie_kib", "0")

// An instance has the settings of the GPU whose number "instanceN" holds.
int nvmlDeviceGetMigDeviceHandleByIndex(handle device, unsigned index, handle *instance) {
    char setting[32];
    snprintf(setting, sizeof setting, "instance%u", index);
    *instance = devices + number(index_of(device), setting, 0);
    return *instance == devices ? NOT_FOUND : 0;
}

int nvmlDeviceGetTotalEccErrors(handle device, unsigned kind, unsigned since, u64 *count) {
    unsigned value;
    const int error = integer(device, kind ? "ecc_uncorrected" : "ecc_corrected", "0", &value);
    *count = since ? 999 : value;
    return error;
}

int nvmlDeviceGetRemappedRows(handle device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *is_pending, unsigned *has_failed) {
    *corrected = 0;
    *uncorrected = number(index_of(device), "remapped_rows", 0);
    *has_failed = number(index_of(device), "remap_failed", 0);
    return integer(device, "remap_pending", "0", is_pending);
}

enum { UNSIGNED = 1, MEMORY_TEMPERATURE = 82, RECOVERY_ACTION = 230 };

struct field {
    unsigned id, scope;
    u64 time, latency;
    unsigned type, error;
    u64 value;
};

// All links together carry a KiB each microsecond.
int nvmlDeviceGetFieldValues(handle device, int count, struct field *fields) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (int i = 0; i < count; i++) {
        fields[i].value = fields[i].scope == ~0u ? now.tv_sec * 1000000ull + now.tv_nsec / 1000 : 0;
        if (fields[i].id == MEMORY_TEMPERATURE) {
            fields[i].type = UNSIGNED;
            fields[i].value = number(index_of(device), "memory_temperature", 0);
        } else if (fields[i].id == RECOVERY_ACTION) {
            unsigned action;
            fields[i].error = integer(device, "recovery", "error 2", &action);
            fields[i].type = UNSIGNED;
            fields[i].value = action;
        }
    }
    return failure(index_of(device), "all");
}

// The setting "gpm" is 1 where there are such counters, and "gpmN" is the metric with that number.
int nvmlGpmQueryDeviceSupport(handle device, unsigned *support) {
    return support[1] = number(index_of(device), "gpm", 0), 0;
}

int nvmlGpmSampleAlloc(int **sample) { return !(*sample = malloc(sizeof **sample)); }
int nvmlGpmSampleFree(int *sample) { return free(sample), 0; }

int nvmlGpmSampleGet(handle device, int *sample) {
    return failure(*sample = index_of(device), "gpm_sample");
}

int nvmlDeviceGetGpuInstanceId(handle device, unsigned *id) { return *id = index_of(device), 0; }

int nvmlGpmMigSampleGet(handle device, unsigned id, int *sample) {
    return (void)device, *sample = id, 0;
}

struct metrics {
    unsigned version, count;
    const int *samples[2];
    struct {
        unsigned id, error;
        double value;
        const char *names[3];
    } each[];
};

int nvmlGpmMetricsGet(struct metrics *metrics) {
    for (unsigned i = 0; i < metrics->count; i++) {
        char setting[32];
        snprintf(setting, sizeof setting, "gpm%u", metrics->each[i].id);
        metrics->each[i].value = number(*metrics->samples[1], setting, 0);
    }
    return 0;
}

int nvmlDeviceGetTemperature(handle device, unsigned sensor, unsigned *value) {
    (void)sensor;
    return integer(device, "temperature", "40", value);
}

int nvmlDeviceGetClockInfo(handle device, unsigned clock, unsigned *value) {
    return integer(device, "clock", clock == 2 ? "2619" : "1980", value);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(handle device, u64 *reasons) {
    unsigned bits;
    const int error = integer(device, "throttle", "1", &bits);
    *reasons = bits;
    return error;
}

// Total, free and used. This version counts the driver's reserve as used.
int nvmlDeviceGetMemoryInfo(handle device, u64 *memory) {
    char text[LONGEST_TEXT];
    memory[0] = total_memory(index_of(device));
    memory[2] = used_memory(index_of(device)) + RESERVED;
    memory[1] = memory[0] > memory[2] ? memory[0] - memory[2] : 0;
    memory[1] += number(index_of(device), "memory_free_wraps", 0) << 63;
    return query(device, "memory_used", "", text);
}

#ifdef OLD_DRIVER
struct process {
    unsigned pid;
    u64 bytes;
};
#define VERSIONED(function) function
#else
struct process {
    unsigned pid;
    u64 bytes;
    unsigned gpu_instance, compute_instance;
};
#define VERSIONED(function) function##_v3

// Version, total, reserved, free and used.
int nvmlDeviceGetMemoryInfo_v2(handle device, u64 *memory) {
    u64 old[3];
    const int error = nvmlDeviceGetMemoryInfo(device, old);
    const u64 figures[] = {old[0], RESERVED, old[1], old[2] - RESERVED};
    memcpy(memory + 1, figures, sizeof figures);
    return error;
}
#endif

// A list's lines are "PID BYTES".
static int list(handle device, const char *name, unsigned *count, struct process *processes,
                size_t stride) {
    char text[LONGEST_TEXT];
    const int error = query(device, name, "", text), gpu = index_of(device);
    if (error) {
        return error;
    }
    struct process found[2048] = {{0}};
    unsigned total = 0;
    int length;
    for (const char *rest = text;
         sscanf(rest, "%u %llu%n", &found[total].pid, &found[total].bytes, &length) == 2;) {
        rest += length;
        total++;
    }
    struct holder holder;
    for (DIR *folder = holders(gpu); next_holder(folder, gpu, &holder);) {
        if (holder.is_alive && holder.contexts && strcmp(name, "compute") == 0) {
            found[total++] = (struct process){.pid = holder.pid, .bytes = holder.bytes};
        }
    }
    if (total > *count) {
        // One more than was asked for, as if the list then grew again.
        *count += 1;
        return INSUFFICIENT_SIZE;
    }
    *count = total;
    for (unsigned i = 0; i < total; i++) {
        memcpy((char *)processes + i * stride, found + i, sizeof *found);
    }
    return 0;
}

#define LIST(function, name)                                                                       \
    int VERSIONED(function)(handle device, unsigned *count, struct process *processes) {           \
        return list(device, name, count, processes, sizeof *processes + number(-1, "padding", 0)); \
    }

LIST(nvmlDeviceGetComputeRunningProcesses, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses, "mps")

#ifndef OLD_DRIVER
// Some builds of driver 535 pad the entries of the third version, and not those of this one.
int nvmlDeviceGetComputeRunningProcesses_v2(handle device, unsigned *count, struct process *found) {
    return list(device, "compute", count, found, sizeof *found);
}
#endif

struct share {
    unsigned pid;
    u64 time;
    unsigned cores, memory, encoder, decoder;
};

// The setting is "PID PERCENT", for the one process that has run.
int nvmlDeviceGetProcessUtilization(handle device, struct share *shares, unsigned *count,
                                    u64 since) {
    char text[LONGEST_TEXT];
    const int error = query(device, "busy_process", "", text);
    *shares = (struct share){.time = since + 1};
    *count = 1;
    return error ? error : sscanf(text, "%u %u", &shares->pid, &shares->cores) == 2 ? 0 : NOT_FOUND;
}

struct event {
    handle device;
    u64 type, data;
};

int nvmlEventSetCreate(handle **set) { return !(*set = calloc(1, sizeof **set)); }

int nvmlEventSetFree(handle *set) {
    free(set);
    return 0;
}

int nvmlDeviceRegisterEvents(handle device, u64 types, handle *set) {
    *set = device;
    return types != XID_EVENT;
}

int nvmlEventSetWait_v2(const handle *set, struct event *event, unsigned milliseconds) {
    (void)milliseconds;
    char path[LONGEST_PATH];
    const handle device = devices + number(index_of(*set), "xid_device", index_of(*set));
    *event = (struct event){device, XID_EVENT, number(index_of(*set), "xid", 0)};
    return event->data ? unlink(locate(path, index_of(*set), "xid")) : TIMEOUT;
}
