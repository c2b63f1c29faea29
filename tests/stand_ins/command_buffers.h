// The host memory in which NVIDIA's driver keeps a context's commands and progress, with a thread
// that plays the GPU. It follows docs/outside.md. Its settings:
//
//     descriptor   the version of launch descriptors: 64 is Hopper's. Without it nothing is mapped
//     clock_lead   how many seconds the GPU's clock is ahead of the system's
//     noise        the mappings are filled with noise again and again
//     arguments    how many words of arguments each kernel has
//     chained      each launch is counted while the one before it still runs
//     capture      a file of a real driver's memory, which is mapped in place of all that

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

enum { MIB = 1 << 20, CHANNELS = 8, RING_WORDS = MIB, QUEUE = 512, MOST_ARGUMENTS = 1024 };
enum { DEVICE_BYTES = 2 * MIB, COMMAND_BYTES = 56 * MIB, PROGRESS_BYTES = 2 * MIB };
enum { ALL_BYTES = DEVICE_BYTES + COMMAND_BYTES + PROGRESS_BYTES, DESCRIPTOR_WORDS = 96 };

// The driver's record of a function.
struct function {
    const char *name;
    u64 unused[11], program;
};

struct shape {
    unsigned grid[3], block[3];
};

struct channel {
    unsigned offset, submitted, begun, ended;
    struct {
        u64 start, end;
    } queue[QUEUE];
};

struct buffers {
    char *base;
    uint32_t *commands, *progress;
    unsigned version, arguments, is_noisy, is_chained;
    long long clock_lead;
    pthread_t gpu;
    pthread_mutex_t lock;
    struct channel channels[CHANNELS];
};

static inline u64 time_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline struct function *new_function(const char *name) {
    struct function *function = calloc(1, sizeof *function);
    if (function) {
        function->name = strdup(name);
        // Only the record holds this number, since it is no address in the process.
        function->program = (u64)function >> 4 << 8 ^ 0x5a5a500000000ull;
    }
    return function;
}

static inline volatile uint32_t *record_of(const struct buffers *buffers, int channel) {
    return buffers->progress + (0xFFF0 - 16 * channel) / 4;
}

// Launches take turns with eight done words.
static inline volatile uint32_t *done_word_of(const struct buffers *buffers, int channel,
                                              unsigned count) {
    return buffers->progress + 0x10000 + 4 * (8 * channel + count % 8);
}

static inline uint32_t running_value(unsigned count) { return count / 8 * 4 + 1; }

static inline void play_channel(struct buffers *buffers, int index) {
    struct channel *channel = &buffers->channels[index];
    const u64 now = time_on(CLOCK_MONOTONIC);
    volatile uint32_t *record = record_of(buffers, index);
    while (channel->ended < channel->submitted) {
        const unsigned slot = channel->ended % QUEUE;
        if (channel->begun < channel->submitted && now >= channel->queue[slot].start &&
            channel->begun - channel->ended <= buffers->is_chained) {
            channel->begun++;
            *done_word_of(buffers, index, channel->begun) = running_value(channel->begun);
            const u64 time = time_on(CLOCK_REALTIME) + buffers->clock_lead;
            // The GPU writes a record at once.
            typedef u64 pair __attribute__((vector_size(16)));
            *(volatile pair *)record = (pair){channel->begun, time};
        } else if (channel->begun > channel->ended && now >= channel->queue[slot].end) {
            channel->ended++;
            *done_word_of(buffers, index, channel->ended) = running_value(channel->ended) + 1;
        } else {
            return;
        }
    }
}

static inline void make_noise(struct buffers *buffers) {
    for (int i = 0; i < 4096; i++) {
        buffers->commands[random() % 8 * RING_WORDS + random() % 4096] = random() ^ random() << 16;
        // Mostly in range, or the first check would refuse them all.
        record_of(buffers, random() % CHANNELS)[random() % 2 * 2] += random() % 2;
    }
}

static inline void *play_gpu(void *argument) {
    struct buffers *buffers = argument;
    for (;; usleep(500)) {
        pthread_mutex_lock(&buffers->lock);
        for (int index = 0; index < CHANNELS; index++) {
            play_channel(buffers, index);
        }
        if (buffers->is_noisy) {
            make_noise(buffers);
        }
        pthread_mutex_unlock(&buffers->lock);
    }
    return NULL;
}

static inline void *map_as(const char *name, char *address, size_t bytes) {
    const int file = memfd_create(name, MFD_CLOEXEC);
    if (ftruncate(file, bytes) != 0 || mmap(address, bytes, PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
        abort();
    }
    close(file);
    return address;
}

static inline void *sleep_on(void *unused) {
    pause();
    return unused;
}

// The format is in tests/suite/support/capture.rs.
static inline void map_capture(FILE *file, const char *thread_name) {
    enum { PAGE, HOST, DEVICE, ANONYMOUS };
    struct {
        u64 kind;
        char *start, *end;
    } entry;
    while (fread(&entry, sizeof entry, 1, file) == 1) {
        const size_t bytes = entry.end - entry.start;
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        if (entry.kind == PAGE
                ? fread(entry.start, bytes, 1, file) != 1
                : mmap(entry.start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != entry.start) {
            abort();
        }
        if (entry.kind == HOST || entry.kind == DEVICE) {
            map_as(entry.kind == HOST ? "/dev/nvidiactl" : "/dev/nvidia0", entry.start, bytes);
        }
    }
    pthread_t handler;
    pthread_create(&handler, NULL, sleep_on, NULL);
    pthread_setname_np(handler, thread_name);
}

// Returns NULL unless the setting "descriptor" asks for them.
static inline struct buffers *open_buffers(int gpu, const char *thread_name) {
    char path[LONGEST_TEXT];
    read_setting(-1, "capture", "", path);
    FILE *capture = fopen(path, "r");
    if (capture) {
        map_capture(capture, thread_name);
        fclose(capture);
        return NULL;
    }
    const unsigned version = number(-1, "descriptor", 0);
    struct buffers *buffers = version ? calloc(1, sizeof *buffers) : NULL;
    if (buffers) {
        char device[32], *base = mmap(NULL, ALL_BYTES, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        snprintf(device, sizeof device, "/dev/nvidia%llu", number(gpu, "minor", gpu));
        buffers->base = map_as(device, base, DEVICE_BYTES);
        buffers->commands = map_as("/dev/nvidiactl", base + DEVICE_BYTES, COMMAND_BYTES);
        buffers->progress =
            map_as("/dev/nvidiactl", base + DEVICE_BYTES + COMMAND_BYTES, PROGRESS_BYTES);
        buffers->version = version;
        buffers->arguments = number(-1, "arguments", 4);
        buffers->is_chained = number(-1, "chained", 0);
        buffers->is_noisy = number(-1, "noise", 0);
        buffers->clock_lead = number(-1, "clock_lead", 0) * 1000000000ull;
        pthread_create(&buffers->gpu, NULL, play_gpu, buffers);
        pthread_setname_np(buffers->gpu, thread_name);
    }
    return buffers;
}

static inline void close_buffers(struct buffers *buffers) {
    if (buffers) {
        pthread_cancel(buffers->gpu);
        pthread_join(buffers->gpu, NULL);
        munmap(buffers->base, ALL_BYTES);
        free(buffers);
    }
}

// Returns the end of the upload.
static inline uint32_t *upload(uint32_t *at, u64 to, const uint32_t *words, unsigned count) {
    const uint32_t head[] = {0x20022062, to >> 32,  to,
                             0x20022060, 4 * count, 1,
                             0x2001206c, 0x41,      0x6000206d | count << 16};
    return mempcpy(mempcpy(at, head, sizeof head), words, 4 * count);
}

// Queues a kernel, or without a function a graph. The times are on the monotonic clock.
static inline void submit(struct buffers *buffers, int index, const struct function *function,
                          const struct shape *shape, u64 start, u64 end) {
    if (!buffers) {
        return;
    }
    struct channel *channel = &buffers->channels[index];
    pthread_mutex_lock(&buffers->lock);
    while (channel->submitted - channel->ended == QUEUE) {
        pthread_mutex_unlock(&buffers->lock);
        usleep(500);
        pthread_mutex_lock(&buffers->lock);
    }
    const uint32_t count = channel->submitted + 1, value = running_value(count);
    const u64 done = (u64)done_word_of(buffers, index, count);
    const u64 record = (u64)record_of(buffers, index);
    // A graph has the descriptor of its first node, whose done word never changes.
    const u64 raised = function ? done : done + 4, program = function ? function->program : 1 << 20;
    const unsigned *grid = shape->grid, *block = shape->block;
    const uint32_t descriptor[DESCRIPTOR_WORDS] = {[0] = 2 << 23,
                                                   [10] = 1,
                                                   [18] = buffers->version,
                                                   [20] = raised,
                                                   raised >> 32,
                                                   value + 1,
                                                   [32] = grid[0],
                                                   grid[1],
                                                   grid[2],
                                                   [36] = block[0] | block[1] << 16,
                                                   block[2],
                                                   program,
                                                   program >> 32};
    // Arguments may hold anything, so these look like the release of the next launch.
    uint32_t arguments[MOST_ARGUMENTS] = {0};
    const uint32_t release[] = {0x200426c0, record >> 32, record, count, 4};
    if (buffers->arguments > 16) {
        memcpy(arguments + 8, release, sizeof release);
        arguments[11] = count + 1;
    }

    uint32_t *ring = buffers->commands + index * RING_WORDS;
    uint32_t *at = ring + (channel->offset < RING_WORDS - 2048 ? channel->offset : 0);
    at = upload(at, 1ull << 40, descriptor, DESCRIPTOR_WORDS);
    at = upload(at, 2ull << 40, arguments, buffers->arguments);
    at = upload(at, done, &value, 1);
    for (unsigned i = 0; i <= buffers->is_chained; i++) {
        const uint32_t send[] = {0x200120ad, 0, 0x200120b0, i ? 7 : 10};
        at = mempcpy(at, send, sizeof send);
    }
    at = mempcpy(at, release, sizeof release);
    channel->offset = at - ring;
    channel->queue[channel->submitted % QUEUE].start = start;
    channel->queue[channel->submitted++ % QUEUE].end = end;
    play_channel(buffers, index);
    pthread_mutex_unlock(&buffers->lock);
}
