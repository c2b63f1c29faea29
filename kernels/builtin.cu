// The built-in kernels for CUDA. builtin.cl holds the same for OpenCL.
// They use no header, so that clang compiles them without a toolkit: see regenerate-ptx.

#define KERNEL extern "C" __attribute__((global)) void
#define HELPER static inline __attribute__((device))

typedef unsigned long long u64;
typedef unsigned quad __attribute__((ext_vector_type(4)));

enum { ABORT = 1, STEPS_PER_ROUND = 4096 };

HELPER unsigned thread_index() {
    return __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() +
           __nvvm_read_ptx_sreg_tid_x();
}

HELPER u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

KERNEL spin(const volatile unsigned *flags, u64 duration) {
    const u64 start = nanoseconds();
    while (!(*flags & ABORT) && nanoseconds() - start < duration) {
    }
}

KERNEL runaway(const volatile unsigned *, u64 duration) {
    const u64 start = nanoseconds();
    while (nanoseconds() - start < duration) {
    }
}

KERNEL fault(u64 address) { *(volatile unsigned *)address = 1; }

// Makes each word its own index. A thread has `count` quads, `step` apart.
KERNEL seed(quad *data, unsigned count, unsigned lane, unsigned step) {
    for (unsigned i = 0, at = thread_index() * lane; i < count; i++, at += step) {
        data[at] = 4 * at + quad{0, 1, 2, 3};
    }
}

KERNEL compute(const volatile unsigned *flags, u64 rounds, unsigned factor, unsigned addend,
               quad *data) {
    quad value = data[thread_index()];
    for (u64 round = 0; round < rounds && !(*flags & ABORT); round++) {
#pragma unroll 16
        for (unsigned i = 0; i < STEPS_PER_ROUND; i++) {
            value = value * factor + addend;
        }
    }
    data[thread_index()] = value;
}

KERNEL memory(const volatile unsigned *flags, u64 rounds, unsigned factor, unsigned addend,
              quad *data, unsigned count, unsigned lane, unsigned step) {
    for (u64 round = 0; round < rounds && !(*flags & ABORT); round++) {
        for (unsigned i = 0, at = thread_index() * lane; i < count; i++, at += step) {
            data[at] = data[at] * factor + addend;
        }
    }
}
