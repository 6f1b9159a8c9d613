import triton
import triton.language as tl


@triton.jit
def accumulate(source, first, second, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    values = tl.load(source + places)
    tl.store(first + places, tl.load(first + places) + values)
    tl.store(second + places, tl.load(second + places) * values)
