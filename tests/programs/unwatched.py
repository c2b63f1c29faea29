"""Jobs for the tests that look from outside: unwatched.py JOB.

A long job launches one kernel of some seconds, and prints "here" with the time of that launch.
A healthy job prints "here", and repeats short work until its input ends.
"""

import sys
import threading
import time


def long_job(warm_up, launch, wait):
    warm_up()
    wait()
    launch()
    print("here", time.time(), flush=True)
    wait()


def pytorch():
    import torch

    sleep = torch.cuda._sleep
    long_job(lambda: sleep(1), lambda: sleep(15_000_000_000), torch.cuda.synchronize)


def cublas():
    import torch

    rows = torch.ones(32768, 131072, device="cuda")
    out = torch.empty(32768, 32768, device="cuda")

    def multiply():
        torch.mm(rows, rows.T, out=out)

    long_job(multiply, multiply, torch.cuda.synchronize)


def queued_products():
    import torch

    rows = torch.ones(65536, 1 << 18, device="cuda", dtype=torch.bfloat16)
    out = torch.empty(65536, 65536, device="cuda", dtype=torch.bfloat16)

    def multiply(times):
        return lambda: [torch.mm(rows, rows.T, out=out) for _ in range(times)]

    long_job(multiply(1), multiply(4), torch.cuda.synchronize)


def triton():
    import torch
    from triton_kernel import triton_wait

    out = torch.zeros(1, dtype=torch.int64, device="cuda")
    # Triton compiles again for a number that is 1, or a multiple of 16.
    wait = triton_wait[(1,)]
    long_job(lambda: wait(out, 3), lambda: wait(out, 8001), torch.cuda.synchronize)


def cupy_kernel(name, padding):
    import cupy
    import numpy

    source = """struct Padding { char bytes[%d]; };
    extern "C" __global__ void %s(unsigned long long nanoseconds, Padding) {
        unsigned long long from, now;
        asm volatile("mov.u64 %%0, %%%%globaltimer;" : "=l"(from));
        do asm volatile("mov.u64 %%0, %%%%globaltimer;" : "=l"(now));
        while (now - from < nanoseconds);
    }"""
    kernel = cupy.RawKernel(source % (padding, name), name)
    filler = numpy.zeros(1, dtype=[("bytes", "u1", padding)])

    def wait(seconds):
        return lambda: kernel((1,), (32,), (cupy.uint64(seconds * 1e9), filler))

    long_job(wait(0), wait(8), cupy.cuda.Device().synchronize)


def cupy():
    cupy_kernel("cupy_wait", 8)


def large_arguments():
    cupy_kernel("padded_wait", 4088)


def jax():
    import jax

    rows, results = jax.numpy.ones((32768, 131072)), []
    multiply = jax.jit(lambda it: jax.numpy.matmul(it, it.T, precision="highest"))

    def launch():
        results.append(multiply(rows))

    long_job(launch, launch, lambda: results.pop().block_until_ready())


def healthy(prepare):
    import torch

    model = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True).cuda()
    step = prepare(torch, model, torch.randn(32, 256, 512, device="cuda"))
    step()
    torch.cuda.synchronize()
    print("here", flush=True)
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    while reader.is_alive():
        step()


def training(torch, model, tokens):
    optimiser = torch.optim.AdamW(model.parameters())

    def step():
        model(tokens).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def compiled(torch, model, tokens):
    return training(torch, torch.compile(model), tokens)


def copying(torch, model, tokens):
    large = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True)
    return lambda: (large.cuda(non_blocking=True), model(tokens).sum().item(), time.sleep(0.1))


JOB = globals()[sys.argv[1]]
healthy(JOB) if JOB in (training, compiled, copying) else JOB()
