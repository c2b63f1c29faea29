// A program that knows nothing of gpudog: it makes contexts in a bare loop, and holds them.
//
//     hold_contexts cuda|opencl COUNT
//
// It prints "held N error CODE" and waits. Each line of its input is a number of further contexts
// to make, or to destroy if it is negative. It ends with its input.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CONTEXTS = 64, MOST_PLATFORMS = 8, CL_DEVICE_TYPE_GPU = 4 };

static void *library;
static void *opencl_device;

static void *symbol(const char *name) {
    void *found = library ? dlsym(library, name) : NULL;
    if (!found) {
        fprintf(stderr, "hold_contexts: cannot load %s\n", name);
        exit(2);
    }
    return found;
}

static int open_cuda(void) {
    library = dlopen("libcuda.so.1", RTLD_NOW);
    int (*initialise)(unsigned) = symbol("cuInit");
    return initialise(0);
}

static int open_opencl(void) {
    library = dlopen("libOpenCL.so.1", RTLD_NOW);
    int (*list_platforms)(unsigned, void **, unsigned *) = symbol("clGetPlatformIDs");
    int (*list_devices)(void *, uint64_t, unsigned, void **, unsigned *) = symbol("clGetDeviceIDs");
    void *platforms[MOST_PLATFORMS];
    unsigned count = 0;
    int error = list_platforms(MOST_PLATFORMS, platforms, &count);
    for (unsigned i = 0; i < count && i < MOST_PLATFORMS && !opencl_device; i++) {
        error = list_devices(platforms[i], CL_DEVICE_TYPE_GPU, 1, &opencl_device, NULL);
    }
    return error;
}

static int create(void **context) {
    if (!opencl_device) {
        int (*create_cuda)(void **, unsigned, int) = symbol("cuCtxCreate_v2");
        return create_cuda(context, 0, 0);
    }
    void *(*create_opencl)(void *, unsigned, void **, void *, void *, int *) =
        symbol("clCreateContext");
    int error = 0;
    *context = create_opencl(NULL, 1, &opencl_device, NULL, NULL, &error);
    return error;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: hold_contexts cuda|opencl COUNT\n");
        return 2;
    }
    const int is_cuda = strcmp(argv[1], "cuda") == 0;
    int error = is_cuda ? open_cuda() : open_opencl();
    int (*destroy)(void *) = symbol(is_cuda ? "cuCtxDestroy_v2" : "clReleaseContext");

    void *contexts[MOST_CONTEXTS] = {NULL};
    int held = 0;
    int change = atoi(argv[2]);
    do {
        for (; change > 0 && held < MOST_CONTEXTS && !error; change--) {
            error = create(&contexts[held]);
            held += !error;
        }
        for (; change < 0 && held > 0; change++) {
            destroy(contexts[--held]);
        }
        printf("held %d error %d\n", held, error);
        fflush(stdout);
    } while (scanf("%d", &change) == 1);
    return 0;
}
