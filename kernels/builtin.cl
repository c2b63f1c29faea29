// The built-in kernels for OpenCL. builtin.cu holds the same for CUDA.

#define ABORT 1u
#define TIME_UP 2u
#define STEPS_PER_ROUND 4096

// OpenCL has no clock. NVIDIA's compiler accepts its own; elsewhere the host raises TIME_UP.
#ifdef HAS_CLOCK
ulong nanoseconds(void) {
    ulong now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
#else
ulong nanoseconds(void) { return 0; }
#endif

void wait_for(global const volatile uint *flags, uint wanted, ulong duration) {
    const ulong start = nanoseconds();
    while (!(*flags & wanted) && nanoseconds() - start < duration) {
    }
}

kernel void spin(global const volatile uint *flags, ulong duration) {
    wait_for(flags, ABORT | TIME_UP, duration);
}

kernel void runaway(global const volatile uint *flags, ulong duration) {
    wait_for(flags, TIME_UP, duration);
}

kernel void fault(ulong address) { *(global volatile uint *)address = 1; }

// Makes each word its own index. A work-item has `count` quads, `step` apart.
kernel void seed(global uint4 *data, uint count, uint lane, uint step) {
    for (uint i = 0, at = get_global_id(0) * lane; i < count; i++, at += step) {
        data[at] = 4 * at + (uint4)(0, 1, 2, 3);
    }
}

kernel void compute(global const volatile uint *flags, ulong rounds, uint factor, uint addend,
                    global uint4 *data) {
    uint4 value = data[get_global_id(0)];
    for (ulong round = 0; round < rounds && !(*flags & ABORT); round++) {
        for (uint i = 0; i < STEPS_PER_ROUND; i++) {
            value = value * factor + addend;
        }
    }
    data[get_global_id(0)] = value;
}

kernel void memory(global const volatile uint *flags, ulong rounds, uint factor, uint addend,
                   global uint4 *data, uint count, uint lane, uint step) {
    for (ulong round = 0; round < rounds && !(*flags & ABORT); round++) {
        for (uint i = 0, at = get_global_id(0) * lane; i < count; i++, at += step) {
            data[at] = data[at] * factor + addend;
        }
    }
}
