"""Python jobs that need only the standard library: jobs.py STATE, or jobs.py launch STATE...

A process prints "here RANK PID" just before it enters its state. `launch` starts one rank for each
state, with WORKERS sleeping workers each. States are joined by "+", and "gpu" loads the stand-in.
"""

import asyncio
import ctypes
import fcntl
import functools
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time

LIFETIME = 50
PR_SET_PTRACER = 0x59616D61


def here():
    os.write(1, f"here {os.environ.get('RANK', 0)} {os.getpid()}\n".encode())


def launch(*states):
    for rank, state in enumerate(states):
        place = {"RANK": rank, "LOCAL_WORLD_SIZE": len(states), "MASTER_PORT": os.getpid()}
        place = {name: str(value) for name, value in place.items()}
        variables = {"MASTER_ADDR": "localhost", **place, **os.environ}
        variables["RANK"] = str(rank + int(os.environ.get("FIRST_RANK", 0)))
        subprocess.Popen([sys.executable, __file__, state], env=variables, start_new_session=True)
    time.sleep(LIFETIME)


def notebooks(*states):
    """Starts each as a Jupyter server would."""
    for state in states:
        variables = dict(os.environ, JPY_PARENT_PID=str(os.getpid()))
        subprocess.Popen([sys.executable, __file__, state], env=variables, start_new_session=True)
    time.sleep(LIFETIME)


@functools.cache
def function_named(name):
    function = ctypes.c_void_p()
    DRIVER.cuModuleGetFunction(ctypes.byref(function), None, name)
    return function


def kernel(name, milliseconds):
    function, argument = function_named(name), ctypes.c_uint64(milliseconds)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    DRIVER.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)


def gpu():
    global DRIVER
    DRIVER = ctypes.CDLL("libcuda.so.1")
    DRIVER.cuInit(0)
    DRIVER.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0)
    kernel(b"warm_up", 1)


def all_reduce():
    kernel(b"ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1000 * LIFETIME)
    sleep()


def two_kernels():
    """One takes three quarters of the time, and the other the rest."""
    here()
    for _ in range(LIFETIME):
        for _ in range(25):
            kernel(b"other", 30)
            kernel(b"_ZN4demo4spinILi4EEEvm", 10)
        time.sleep(0.98)


def steps():
    """Launches without a pause until its first line of input."""
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    here()
    while reader.is_alive():
        kernel(b"step", 1)
        time.sleep(0.02)


def status_port():
    """Answers as NCCL does, with the text of the file ANSWER, and logs the questions."""
    listener = socket.create_server(("127.0.0.1", int(os.environ["NCCL_RAS_ADDR"].split(":")[1])))

    def serve():
        while True:
            client, _ = listener.accept()
            with open(os.environ["ANSWER"] + ".asked", "ab") as log:
                log.write(client.recv(200))
            with open(os.environ["ANSWER"]) as file:
                answer = file.read().replace("OWN", str(os.getpid()))
            try:
                client.sendall(answer.encode()) if answer else time.sleep(LIFETIME)
            except OSError:
                pass
            client.close()

    threading.Thread(target=serve, daemon=True).start()


def sleep():
    here()
    time.sleep(LIFETIME)


def pipe():
    here()
    os.read(os.pipe()[0], 1)


def standard_input():
    here()
    sys.stdin.readline()


def lock():
    held = threading.Lock()
    held.acquire()
    here()
    held.acquire()


def file_lock():
    with open(os.environ["FILE"], "w") as first, open(os.environ["FILE"]) as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        here()
        fcntl.flock(second, fcntl.LOCK_EX)


def fifo():
    os.mkfifo(os.environ["FILE"] + ".fifo")
    here()
    open(os.environ["FILE"] + ".fifo")


def download():
    ours, _ = socket.socketpair()
    here()
    ours.recv(1)


def thread():
    reader = threading.Thread(target=pipe, name="reader")
    reader.start()
    reader.join()


def child():
    subprocess.run([sys.executable, __file__, "pipe"])


def server():
    listener = socket.create_server(("127.0.0.1", 0))
    here()
    listener.accept()


def event_loop():
    here()
    asyncio.run(asyncio.sleep(LIFETIME))


def port():
    global LISTENER
    LISTENER = socket.create_server(("127.0.0.1", 0))


def deadlocked_thread():
    trainer = threading.Thread(target=lock)
    trainer.start()
    trainer.join()


def monitor():
    if os.fork() == 0:
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
        while True:
            time.sleep(0.05)
            threading.Event().wait(0.05)


def trickle():
    feeder = subprocess.Popen("while echo; do sleep 0.05; done", shell=True, stdout=subprocess.PIPE)
    here()
    while feeder.stdout.readline():
        pass


def short_threads():
    here()
    while True:
        task = threading.Thread(target=lambda: sum(range(3_000_000)))
        task.start()
        task.join()


def prompt():
    here()
    __import__("code").interact()


def empty_queue():
    here()
    queue.Queue().get()


def spin():
    here()
    sum(range(1 << 40))


def checkpoint():
    here()
    while True:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(1 << 20))
        time.sleep(0.02)


def odd_names():
    """A secret in a variable, control codes in a path, and more frames than are kept."""
    source = "def deep(depth, secret='hunter2'): return deep(depth - 1) if depth else sleep()"
    exec(compile(source, "/tmp/\x1b[2J\n.py", "exec"), globals())
    globals()["deep"](900)


def run(states):
    for _ in range(int(os.environ.get("WORKERS", 0))):
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
            time.sleep(LIFETIME)
            os._exit(0)
    for state in states.split("+"):
        globals()[state]()


# Under Yama, only its ancestors could read it otherwise.
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1))
globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[2:] else run(sys.argv[1])
