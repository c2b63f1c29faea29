// A program of the CUDA runtime, whose kernel takes 30 s.

template <typename Number> __global__ void settle(Number *, unsigned long long nanoseconds) {
    unsigned long long from, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(from));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - from < nanoseconds);
}

int main() {
    settle<int><<<1, 1>>>(nullptr, 0);
    cudaDeviceReset();
    settle<float><<<4, 64>>>(nullptr, 30000000000);
    return cudaDeviceReset();
}
