"""PyTorch jobs that hang, are slow or are well: training.py JOB.

Each prints "here" once it is in that state, and ends after LIFETIME seconds, with its kernels.
Those whose names end in "rank" are for torchrun, and put all their ranks on one GPU.
"""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
import time

import torch
import torch.distributed as dist

LIFETIME = 55
RANK = int(os.environ.get("RANK", 0))


def here():
    torch.cuda.synchronize()
    timer = threading.Timer(LIFETIME, os._exit, [0])
    timer.daemon = True
    timer.start()
    os.write(1, f"here {RANK} {os.getpid()}\n".encode())


def repeat(step):
    """At each line of input it prints the mean time of a step since the last, in milliseconds.

    After the line "profile" it prints what PyTorch's profiler finds instead.
    """
    for _ in range(3):
        step()
    here()
    while True:
        lines, steps, began = [], 0, time.perf_counter()
        threading.Thread(target=lambda: lines.append(sys.stdin.readline()), daemon=True).start()
        while not lines or not steps:
            step()
            steps += 1
        torch.cuda.synchronize()
        step_ms = 1e3 * (time.perf_counter() - began) / steps
        print(json.dumps(profile(step, step_ms) if "profile" in lines[0] else step_ms), flush=True)


def profile(step, step_ms, steps=20):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    times = {it.key: it.self_device_time_total for it in profiler.key_averages()}
    total = sum(times.values())
    largest = sorted(times, key=times.get, reverse=True)[:5]
    # The profiler slows the host, so the idle share is taken from the step's time without it.
    return {
        "idle_percent": 100 * (1 - total / 1e3 / steps / step_ms),
        "kernels": [{"name": it, "share_percent": 100 * times[it] / total} for it in largest],
    }


def training_step(width=1024, batch=32, tokens=512):
    model = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    inputs = torch.randn(batch, tokens, width, device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(inputs).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def small_step():
    return training_step(128, 4, 32)


def join_ranks():
    # NCCL refuses two ranks on one GPU unless it takes them to be on two hosts.
    os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))


def ranks(between):
    join_ranks()
    gradients, step, steps = torch.ones(1024, device="cuda"), small_step(), 0
    while True:
        step()
        steps += 1
        if steps == 5:
            here()
        if steps > 5 and RANK == 1:
            between()
        dist.all_reduce(gradients)
        gradients.zero_().sum().item()


def healthy_rank():
    ranks(lambda: None)


def sleeping_rank():
    ranks(lambda: time.sleep(LIFETIME))


def slow_rank():
    ranks(lambda: time.sleep(0.05))


def checkpointing_rank():
    def save_checkpoint():
        weights = torch.ones(1 << 24)
        while True:
            with tempfile.TemporaryFile() as file:
                torch.save(weights, file)

    ranks(save_checkpoint)


def endless_kernel():
    torch.cuda._sleep(1)
    here()
    torch.cuda._sleep(100_000_000_000)
    torch.ones(1, device="cuda").item()


def long_queue():
    torch.cuda._sleep(1)
    here()
    for _ in range(900):
        torch.cuda._sleep(100_000_000)
    torch.cuda.synchronize()


class Images(torch.utils.data.IterableDataset):
    def __init__(self, load):
        self.load = load

    def __iter__(self):
        for index in range(1 << 30):
            self.load(index)
            yield torch.zeros(16)


def train_on(load):
    step = small_step()
    for index, _ in enumerate(torch.utils.data.DataLoader(Images(load), num_workers=2)):
        step()
        if index == 5:
            here()


def deadlocked_loader():
    lock = multiprocessing.Lock()

    def read_shard(index):
        if index >= 10:
            lock.acquire()

    train_on(read_shard)


def slow_loader():
    def decode(_):
        total = 0
        for pixel in range(2_000_000):
            total += pixel

    train_on(decode)


def empty_pipe():
    def read_batch():
        os.read(os.pipe()[0], 1)

    step = small_step()
    for _ in range(200):
        step()
    here()
    read_batch()


def server():
    small_step()()
    listener = socket.create_server(("127.0.0.1", 0))
    here()
    listener.accept()


def interpreter():
    small_step()()
    here()
    __import__("code").interact()


def leak():
    """Keeps 1 GiB more at each step, until PyTorch raises OutOfMemoryError."""
    step, kept = small_step(), []
    step()
    here()
    while True:
        kept.append(torch.empty(1 << 30, dtype=torch.uint8, device="cuda"))
        step()
        time.sleep(0.05)


def tiny_step():
    few, many = torch.zeros(16, device="cuda"), torch.ones(1 << 21, device="cuda")
    square = torch.ones(256, 256, device="cuda")
    return lambda: (few.add_(1), many.mul_(1.0), many.sum(), square @ square, square.relu())


def steps():
    """steps NAME COUNT [profile]: with the last, it prints the profiler's totals by kernel."""
    def work():
        step = globals()[sys.argv[2]]()
        for _ in range(int(sys.argv[3])):
            step()
        torch.cuda.synchronize()

    if "profile" not in sys.argv:
        return work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    averages = profiler.key_averages()
    print(json.dumps({it.key: [it.self_device_time_total, it.count] for it in averages}))


def summing_rank():
    join_ranks()
    torch.manual_seed(RANK)
    total = torch.zeros(1 << 20, device="cuda")
    for _ in range(50):
        total = total.tanh() + torch.rand_like(total)
        dist.all_reduce(total)
    if RANK == 0:
        print(total.double().sum().item())
    dist.destroy_process_group()


def training():
    repeat(training_step())


def small_training():
    repeat(small_step())


def matrix_product():
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    repeat(lambda: matrix @ matrix)


def elementwise():
    numbers = torch.ones(1 << 28, device="cuda")
    repeat(lambda: numbers.add_(1))


def tiny_launches():
    numbers = torch.ones(16, device="cuda")
    repeat(lambda: numbers.add_(1))


def pinned():
    def augment():
        matrix = torch.ones(256, 256)
        while True:
            matrix @ matrix

    step = small_step()
    step()
    torch.set_num_threads(1)
    for _ in range(3):
        threading.Thread(target=augment, daemon=True).start()
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [max(os.sched_getaffinity(0))])
    repeat(step)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
