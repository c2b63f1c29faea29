"""Triton reads a kernel's source from its module, so frameworks.py imports this."""

import triton
import triton.language as tl


@triton.jit
def double(numbers, BLOCK: tl.constexpr):
    places = numbers + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, 2 * tl.load(places))
