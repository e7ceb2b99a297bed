"""Fails if the NEON f32 micro-kernel spills or has too few FMAs. It reads objdump's output."""

import re
import sys

LEAST_SHARE = 0.7


def innermost_loops(text):
    """Yield the instructions of each loop that has no branch but its backward one."""
    code = [(int(at, 16), rest) for at, rest in re.findall(r"^ *([0-9a-f]+):\t(.*)", text, re.M)]
    for end, instruction in code:
        if branch := re.match(r"b\.\w+\t([0-9a-f]+)", instruction):
            body = [rest for at, rest in code if int(branch[1], 16) <= at <= end]
            if body and not any(re.match(r"(b|b\.\w+|[ct]bn?z|ret)\b", x) for x in body[:-1]):
                yield body


def multiply_adds(body):
    return sum(instruction.startswith("fmla") for instruction in body)


if __name__ == "__main__":
    loop = max(innermost_loops(sys.stdin.read()), key=multiply_adds)
    share, spills = multiply_adds(loop) / len(loop), sum("[sp" in x for x in loop)
    print(f"NEON f32: {multiply_adds(loop)} of {len(loop)} instructions are fmla, {spills} spill")
    sys.exit(share < LEAST_SHARE or spills > 0)
