"""The `device` test's two kernels, each written in HIP, in PTX, and in Python for the host.

They use only integers, so the results can be compared exactly. `pressure` keeps more values alive
than a thread has registers, while neighbouring threads take different branches. That makes the
compiler spill registers in divergent code.
"""

from __future__ import annotations

LIVE = 288
ROUNDS = 6
FACTOR = 1664525
MASK = 0xFFFFFFFF


def scale(value: int, index: int) -> int:
    return (value * 3 + index) & MASK


def pressure(value: int, _index: int) -> int:
    live = [(value * (2 * k + 1) + k) & MASK for k in range(LIVE)]
    for step in range(ROUNDS):
        if value >> step & 1:
            for k in range(LIVE):
                live[k] = (live[k] * FACTOR + live[(k + 1) % LIVE]) & MASK
        else:
            for k in range(LIVE):
                live[k] ^= live[(k + 7) % LIVE] >> 3
    result = 0
    for one in live:
        result = (result * 31 + one) & MASK
    return result


def each(line: str) -> str:
    """Repeats the line for each live value `k`, with its factor `odd` and neighbours `a`, `b`."""
    return "\n".join(line.format(k=k, odd=2 * k + 1, a=(k + 1) % LIVE, b=(k + 7) % LIVE) for k in range(LIVE))


def hip() -> str:
    def kernel(name: str, body: str) -> str:
        return f"""extern "C" __global__ void {name}(const unsigned *in, unsigned *out, int rounds) {{
unsigned index = blockIdx.x * blockDim.x + threadIdx.x, value = in[index], result = 0;
{body}
out[index] = result;
}}
"""

    loop = f"""{each("unsigned r{k} = value * {odd}u + {k}u;")}
for (int step = 0; step < rounds; step++) {{
if (value >> step & 1) {{
{each("r{k} = r{k} * " + str(FACTOR) + "u + r{a};")}
}} else {{
{each("r{k} ^= r{b} >> 3;")}
}}
}}
{each("result = result * 31u + r{k};")}"""
    return kernel("scale", "result = value * 3u + index;") + kernel("pressure", loop)


def ptx() -> str:
    """The kernels in a version of PTX that every driver can compile for its own GPU."""

    def kernel(name: str, body: str) -> str:
        return f""".visible .entry {name}(.param .u64 source, .param .u64 sink, .param .u32 rounds) {{
.reg .u32 %r<{LIVE}>, %index, %value, %result, %step, %rounds, %t, %u;
.reg .u64 %base, %offset, %address;
.reg .pred %p;
mov.u32 %t, %ctaid.x; mov.u32 %u, %ntid.x; mov.u32 %index, %tid.x; mad.lo.u32 %index, %t, %u, %index;
mul.wide.u32 %offset, %index, 4;
ld.param.u64 %base, [source]; add.u64 %address, %base, %offset; ld.u32 %value, [%address];
{body}
ld.param.u64 %base, [sink]; add.u64 %address, %base, %offset; st.u32 [%address], %result;
ret;
}}
"""

    loop = f"""{each("mad.lo.u32 %r{k}, %value, {odd}, {k};")}
ld.param.u32 %rounds, [rounds]; mov.u32 %step, 0;
again:
shr.u32 %t, %value, %step; and.b32 %t, %t, 1; setp.eq.u32 %p, %t, 0; @%p bra even;
{each("mad.lo.u32 %r{k}, %r{k}, " + str(FACTOR) + ", %r{a};")}
bra next;
even:
{each("shr.u32 %t, %r{b}, 3; xor.b32 %r{k}, %r{k}, %t;")}
next:
add.u32 %step, %step, 1; setp.lt.u32 %p, %step, %rounds; @%p bra again;
mov.u32 %result, 0;
{each("mad.lo.u32 %result, %result, 31, %r{k};")}"""
    header = ".version 6.0\n.target sm_50\n.address_size 64\n"
    return header + kernel("scale", "mad.lo.u32 %result, %value, 3, %index;") + kernel("pressure", loop)
