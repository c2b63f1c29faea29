// A user's kernels.

kernel void scale(global float *data, float factor) { data[get_global_id(0)] *= factor; }

// On NVIDIA's GPUs it ends by itself. A CPU's ends with its process.
kernel void loop(global volatile uint *turns, uint seconds) {
#ifdef cl_nv_pragma_unroll
    ulong start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < seconds * 1000000000ul);
#else
    for (ulong turn = 0; turn < seconds * 2000000000ul; turn++) {
        *turns += 1;
    }
#endif
}

// Bounded, so that it ends within a minute on a GPU, where a turn is far slower.
#ifdef cl_nv_pragma_unroll
#define PATIENCE 1
#else
#define PATIENCE 500
#endif

kernel void polite(global const volatile uint *abort) {
    for (ulong turn = 0; turn < 100000000ul * PATIENCE && !(*abort & 1); turn++) {
    }
}

// Adds, so that a slice that is run twice or not at all shows.
kernel void number(global uint *data, uint offset) {
    const uint index = offset + get_global_id(0);
    data[index] += index;
}

kernel void reverse(global int *data, local int *scratch) {
    scratch[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = scratch[get_local_size(0) - 1 - get_local_id(0)];
}

typedef float real;
typedef struct {
    int x, y, z;
} point;

kernel void store(global real *data, real value) { *data = value; }
kernel void place(point where) {}

kernel void greet(int number) { printf("hello %d\033[2J\n", number); }
