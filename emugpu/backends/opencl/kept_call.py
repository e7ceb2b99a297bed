"""Repeating a call on pyopencl arrays, at little more than the cost of its launches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import Session

Arrays = Mapping[str, Any]


class KeptCall:
    """The program of a call that has passed every check, for later calls with the same layouts.

    It holds no operand, buffer or queue of the user's, so it checks those on each call. It takes
    only the usual case, and leaves all others, and all errors, to the caller.
    """

    def __init__(
        self,
        session: Session,
        program: Program,
        spans: Mapping[str, range],
        scalars: Mapping[str, Any],
        blank: Any,
    ) -> None:
        """`spans` has the bytes that each pyopencl array takes, and `scalars` the buffer of each
        other operand. `blank` is like a new result."""
        self._session, self._program, self._blank = session, program, blank
        self._buffers = [scalars.get(name) for name in program.names]
        # Without an "old" of its own, a call reads dst.
        names = ["dst" if name == "old" and name not in spans else name for name in program.names]
        self._operands = [(at, x, spans[x].stop) for at, x in enumerate(names) if x in spans]
        cl = session.cl
        self._size, self._owner = cl.mem_info.SIZE, cl.mem_info.ASSOCIATED_MEMOBJECT
        self._flags, self._on_host = cl.mem_info.FLAGS, cl.mem_flags.USE_HOST_PTR

    def run(self, arrays: Arrays) -> Any:
        """Queue the call on these pyopencl arrays and return dst, or else return None."""
        cl = self._session.cl
        *_, last_array = arrays.values()
        queue, dst = last_array.queue, arrays.get("dst")
        if queue is None:
            return None
        if dst is None:
            # Nothing here makes the host wait, so the driver's allocations could pile up.
            pool = arrays["src"].allocator
            if type(pool) is not cl.tools.MemoryPool:
                return None
            dst, written = cl.array.empty_like(self._blank, queue, pool), None
        else:
            written = dst.base_data
            if not isinstance(written, cl.MemoryObjectHolder) or self._has_alias(written):
                return None

        buffers, lists, after = self._buffers.copy(), [], []
        with self._session.lock:
            for at, name, end in self._operands:
                array = dst if name == "dst" else arrays[name]
                data, events = array.base_data, array.events
                if not isinstance(data, cl.MemoryObjectHolder) or data.get_info(self._size) < end:
                    return None
                if name != "dst":
                    if written is not None and written == (data.get_info(self._owner) or data):
                        return None
                    lists.append((events, len(events)))
                buffers[at] = data
                after += events
            count = len(dst.events)
            # An out without events may be new from the driver too.
            may_pile_up = not count and not isinstance(dst.base_data, cl.tools.PooledBuffer)
            for event in after:
                # pyopencl waits for a transfer when its event is dropped.
                if (may_pile_up or type(event) is not cl.Event) and event.command_execution_status:
                    return None
            first, last = self._program.enqueue(queue, buffers, after)
            # The call's events replace those that it waits for. `add_event` would let a dozen
            # gather in each array, and the driver's time grows with their number.
            for events, awaited in lists:
                events[:awaited] = (last,)
            dst.events[:count] = (last,) if first is last else (first, last)
        return dst

    def _has_alias(self, data: Any) -> bool:
        """Whether the buffer's memory is another buffer's, or the host's."""
        is_part = data.get_info(self._owner) is not None
        return is_part or bool(data.get_info(self._flags) & self._on_host)
