"""A row plan by its definition, in NumPy. It shares only the step kernels with the engine."""

import math

import numpy as np

from emugpu.backends.cpu.engine.row_steps import apply_step
from emugpu.plans.row_plan import Apply, Constant, Load, Reduce

ONE = np.float32(1)


def step(name, *operands):
    operands = np.broadcast_arrays(*operands)
    flat = [np.array(each, np.float32).reshape(-1) for each in operands]
    return apply_step(name, "hopper", *flat).reshape(operands[0].shape)


def take(kind, state, x):
    value, squares, count = state
    if kind == "sum_squares":
        return step("fma", x, x, value), squares, count
    if kind == "max":
        return np.where(x > value, x, value), squares, count
    if kind in ("sum", "sum_abs"):
        return value + (abs(x) if kind == "sum_abs" else x), squares, count
    count, gap = count + ONE, x - value
    mean = value + gap / count if kind == "welford" else step("fma", gap, ONE / count, value)
    return mean, step("fma", gap, x - mean, squares), count


def join(kind, a, b):
    if not kind.startswith("welford"):
        return np.array(take("max" if kind == "max" else "sum", a, b[0]))
    count, squares = a[2] + b[2], a[1] + b[1]
    if kind == "welford":
        gap, weight = b[0] - a[0], b[2] / count
        both = step("fma", gap, weight, a[0]), step("fma", gap * gap * a[2], weight, squares), count
        return np.where(a[2] == 0, b, np.where(b[2] == 0, a, both))
    gap, of_a, of_b = a[0] - b[0], a[2] * (ONE / count), b[2] * (ONE / count)
    both = step("fma", of_b, b[0], of_a * a[0]), step("fma", gap * gap * b[2], of_a, squares), count
    return np.where(count == 0, np.float32(0), both)


def owners(order, length, shift):
    """The partial result of each element, in a row that starts `shift` past an aligned vector."""
    edges = order.edges
    if not edges:
        return np.arange(length) // order.run % order.partials
    head = np.arange(shift, edges.head_threads)[:length] if shift else np.arange(0)
    whole, rest = divmod(length - len(head), edges.body_multiple)
    body = np.arange(whole * edges.body_multiple) // order.run % order.partials
    tail = np.arange(rest) % (order.partials // edges.spacing)
    return np.concatenate([head * edges.spacing, body, tail * edges.spacing])


def empty(kind, rows, partials):
    state = np.zeros((3, rows, partials), np.float32)
    state[0] = -np.inf if kind == "max" else 0
    return state


def reduce_rows(kind, order, rows, shift):
    state, owner = empty(kind, len(rows), order.partials), owners(order, rows.shape[1], shift)
    waiting = np.arange(rows.shape[1])
    while len(waiting):
        partials, first = np.unique(owner[waiting], return_index=True)
        state[..., partials] = take(kind, state[..., partials], rows[:, waiting[first]])
        waiting = np.delete(waiting, first)
    for count, stride in order.joins:
        padding = empty(kind, len(rows), -state.shape[2] % (count * stride))
        groups = np.concatenate([state, padding], 2).reshape(3, len(rows), -1, count, stride)
        state = groups[:, :, :, 0]
        for part in range(1, count):
            state = join(kind, state, groups[:, :, :, part])
        state = state.reshape(3, len(rows), -1)
    return state[..., 0]


def reduce(plan, how, values):
    kept = plan.shape[: len(plan.shape) - plan.row_dims]
    rows = np.broadcast_to(values, plan.shape).reshape(math.prod(kept), -1)
    shifts = np.zeros(len(rows), int)
    if edges := how.order.edges:
        offsets = [np.dot(index, edges.strides) for index in np.ndindex(kept)]
        shifts = (edges.offset + np.array(offsets, int)) % edges.vector
    results = np.empty((3, len(rows)), np.float32)
    for shift in set(shifts):
        results[:, shifts == shift] = reduce_rows(how.kind, how.order, rows[shifts == shift], shift)
    return results.reshape(3, *kept, *[1] * plan.row_dims)


@np.errstate(all="ignore")
def evaluate(plan, inputs):
    """Each store's value in f32. The inputs broadcast to the plan's shape."""
    registers, statistics, inputs = [], {}, iter(inputs)
    for each in plan.steps:
        if isinstance(each, Load):
            value = next(inputs).astype(np.float32)
        elif isinstance(each, Constant):
            value = np.uint32(each.bits).view(np.float32)
        elif isinstance(each, Apply):
            value = step(each.name, *(registers[source] for source in each.sources))
        elif isinstance(each, Reduce):
            value, *statistics[len(registers)] = reduce(plan, each, registers[each.source])
        else:
            value = statistics[each.source][each.name == "count"]
        registers.append(value)
    return [registers[store.source] for store in plan.stores]
