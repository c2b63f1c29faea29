"""Triton reads a kernel's source from its module, so the other programs import this."""

import triton
import triton.language as tl


@triton.jit
def double(numbers, BLOCK: tl.constexpr):
    places = numbers + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, 2 * tl.load(places))


@triton.jit
def triton_wait(out, milliseconds):
    start = tl.extra.cuda.globaltimer()
    now = start
    while (now - start) // 1000000 < milliseconds:
        now = tl.extra.cuda.globaltimer()
    tl.store(out, now)
