// The state of a stand-in node: small files under $STAND_IN, which a test may change at any time.
// A file holds a value, "error CODE", "slow MS" to delay the call, or "hang" to block it for as
// long as it says so.

#include <dirent.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { LONGEST_PATH = 512, LONGEST_TEXT = 16384, MOST_GPUS = 64 };

// `gpu` is -1 for a setting of the whole node.
static inline char *locate(char *path, int gpu, const char *name) {
    if (gpu < 0) {
        snprintf(path, LONGEST_PATH, "%s/%s", getenv("STAND_IN"), name);
    } else {
        snprintf(path, LONGEST_PATH, "%s/gpu%d/%s", getenv("STAND_IN"), gpu, name);
    }
    return path;
}

// Returns the error that the setting asks for, or 0.
static inline int read_setting(int gpu, const char *name, const char *otherwise, char *text) {
    char path[LONGEST_PATH];
    for (;;) {
        FILE *file = fopen(locate(path, gpu, name), "re");
        if (file) {
            text[fread(text, 1, LONGEST_TEXT - 1, file)] = 0;
            fclose(file);
        } else {
            strcpy(text, otherwise);
        }
        if (strncmp(text, "slow ", 5) == 0) {
            usleep(1000 * atoi(text + 5));
            text[0] = 0;
        }
        if (strcmp(text, "hang") != 0) {
            return strncmp(text, "error ", 6) == 0 ? atoi(text + 6) : 0;
        }
        usleep(20000);
    }
}

static inline int failure(int gpu, const char *name) {
    char text[LONGEST_TEXT];
    return read_setting(gpu, name, "", text);
}

static inline u64 number(int gpu, const char *name, u64 otherwise) {
    char text[LONGEST_TEXT];
    return read_setting(gpu, name, "", text) || !text[0] ? otherwise : strtoull(text, NULL, 10);
}

__attribute__((format(printf, 3, 4))) static inline void write_setting(int gpu, const char *name,
                                                                       const char *format, ...) {
    char path[LONGEST_PATH], draft[LONGEST_PATH + 32];
    snprintf(draft, sizeof draft, "%s/draft-%d", getenv("STAND_IN"), gettid());
    FILE *file = fopen(draft, "we");
    if (file) {
        va_list values;
        va_start(values, format);
        vfprintf(file, format, values);
        va_end(values);
        fclose(file);
        rename(draft, locate(path, gpu, name));
    }
}

static inline u64 total_memory(int gpu) { return number(gpu, "memory_total", 80ull << 30); }

// A process that has contexts in the stand-in CUDA driver. It keeps a file gpuN/live/PID.
struct holder {
    unsigned pid, contexts;
    u64 bytes;
    int is_alive;
};

static inline int next_holder(DIR *folder, int gpu, struct holder *holder) {
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char name[300], text[LONGEST_TEXT];
        snprintf(name, sizeof name, "live/%s", entry->d_name);
        holder->pid = atoi(entry->d_name);
        if (holder->pid && !read_setting(gpu, name, "", text) &&
            sscanf(text, "%u %llu", &holder->contexts, &holder->bytes) == 2) {
            holder->is_alive = kill(holder->pid, 0) == 0;
            return 1;
        }
    }
    if (folder) {
        closedir(folder);
    }
    return 0;
}

static inline DIR *holders(int gpu) {
    char path[LONGEST_PATH];
    return opendir(locate(path, gpu, "live"));
}

static inline u64 used_memory(int gpu) {
    u64 used = number(gpu, "memory_used", 0);
    const u64 forgets_to_free = number(-1, "leaks_when_killed", 0);
    struct holder holder;
    for (DIR *folder = holders(gpu); next_holder(folder, gpu, &holder);) {
        used += holder.is_alive || forgets_to_free ? holder.bytes : 0;
    }
    return used;
}
