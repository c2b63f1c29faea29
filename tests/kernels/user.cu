// A user's kernels, in C++ and so with mangled names.

__global__ void scale(float *data, float factor) {
    data[blockIdx.x * blockDim.x + threadIdx.x] *= factor;
}

static __device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void loop(unsigned seconds) {
    const unsigned long long start = nanoseconds();
    while (nanoseconds() - start < seconds * 1000000000ull) {
    }
}

__global__ void number(unsigned *data, unsigned offset) {
    const unsigned long long start = nanoseconds();
    while (nanoseconds() - start < 2000000) {
    }
    const unsigned index = offset + blockIdx.x * blockDim.x + threadIdx.x;
    data[index] += index;
}
