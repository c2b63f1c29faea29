"""Small jobs in real frameworks, for the GPU tests: frameworks.py JOB."""

import json
import sys
import tempfile


def pytorch():
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16 * 30 * 30, 64)).cuda()
    torch.backends.cudnn.deterministic = True
    out = model(torch.randn(8, 3, 32, 32, device="cuda"))
    out.square().sum().backward()
    half = out.detach().half()
    spectrum = torch.fft.fft(out.detach()).abs().sum()
    return (spectrum + (half @ half.T).sum() + model[3].weight.grad.sum()).item()


def triton():
    import torch
    from triton_kernel import double

    numbers = torch.arange(4096.0, device="cuda")
    for _ in range(10):
        double[(4,)](numbers, BLOCK=1024)
    return numbers.sum().item()


def cupy():
    import cupy

    matrix = cupy.arange(65536, dtype="float32").reshape(256, 256) / 65536
    return float(cupy.sort((matrix @ matrix).sum(axis=0))[0])


def jax():
    import jax

    step = jax.jit(lambda it: jax.numpy.tanh(it @ it / 64))
    matrix = jax.numpy.ones((256, 256))
    for _ in range(10):
        matrix = step(matrix)
    return round(float(matrix.sum()))


def profiled(job):
    """The job's result, and how many kernels the profiler saw."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        result = job()
    with tempfile.NamedTemporaryFile(suffix=".json") as trace:
        profiler.export_chrome_trace(trace.name)
        with open(trace.name) as written:
            events = json.load(written)["traceEvents"]
    kernels = sum(event.get("cat") == "kernel" for event in events)
    return {"result": result, "kernels": kernels}


def graphs_and_workers():
    import torch

    model = torch.nn.Linear(64, 64).cuda()
    batch = torch.zeros(8, 64, device="cuda")
    loader = torch.utils.data.DataLoader(
        torch.ones(160, 64), batch_size=8, num_workers=2, pin_memory=True
    )
    with torch.no_grad():
        model(batch)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = model(batch).relu()
        for rows in loader:
            batch.copy_(rows, non_blocking=True)
            graph.replay()
        return torch.allclose(out, model(batch).relu())


def hang():
    """Ends with a code of its own if its kernel of 30 s fails."""
    import cupy

    source = """extern "C" __global__ void cupy_hang() {
        unsigned long long from, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(from));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        while (now - from < 30000000000ull);
    }"""
    try:
        cupy.RawKernel(source, "cupy_hang")((1,), (32,), ())
        cupy.cuda.Device().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        print("saved after", error.status)
        sys.exit(7)


JOB = globals()[sys.argv[1]]
print(json.dumps(profiled(JOB) if JOB in (pytorch, triton, cupy, jax) else JOB()))
