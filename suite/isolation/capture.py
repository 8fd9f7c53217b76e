"""Keeps the start and the end of a child's output, and any native stack in it. Runs in the worker."""

import re

HEAD_BYTES = 64 * 1024
TAIL_BYTES = 192 * 1024
_STACK_BYTES = 32 * 1024
# On a fatal signal, torch's handler prints every thread's stack, and opens each with a line like this.
_STACK_START = re.compile(rb"SIG[A-Z]{2,8}\(\d+\), PID: \d+, Thread \d+")
# Only the stack of the thread that faulted has this frame.
_FAULTING_FRAME = b"::fatalSignalHandler("


class Capture:
    """Takes output of any length in chunks, and uses bounded memory and linear time."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped_bytes = 0
        # The output from the start of one thread's stack on. It is kept apart from the log, because on
        # many cores the other threads' stacks would push it out of the tail.
        self._stack: bytearray | None = None
        self._stack_is_of_faulting_thread = False

    def feed(self, data: bytes) -> None:
        """Take the next chunk of the output."""
        room_in_head = HEAD_BYTES - len(self._head)
        self._head += data[:room_in_head]
        self._tail += data[room_in_head:]

        # The stacks are looked for before the tail is trimmed, since one chunk can be longer than the tail.
        if self._stack is None:
            self._look_for_first_stack(data)
        else:
            room_in_stack = max(_STACK_BYTES - len(self._stack), 0)
            self._stack += data[:room_in_stack]
        if self._stack is not None and not self._stack_is_of_faulting_thread:
            self._look_for_faulting_stack(data)

        excess = len(self._tail) - TAIL_BYTES
        if excess > 0:
            del self._tail[:excess]
            self._dropped_bytes += excess

    def _look_for_first_stack(self, data: bytes) -> None:
        """Start to keep a stack if one opens in the newest chunk, or across the border before that chunk."""
        # A search for one word is much quicker than the regular expression, and rules out nearly all output.
        if b"Thread" not in data and b"Thread" not in self._last_bytes(len(data) + 16):
            return
        recent = self._last_bytes(len(data) + 64)
        if stack_start := _STACK_START.search(recent):
            self._stack = recent[stack_start.start() :][:_STACK_BYTES]

    def _look_for_faulting_stack(self, data: bytes) -> None:
        """Keep the faulting thread's stack in place of the first one, as soon as it shows.

        HTP runs ops on threads of its own, and the first stack is then of the thread that waits for them.
        """
        recent = self._last_bytes(len(data) + _STACK_BYTES)
        frame_position = recent.find(_FAULTING_FRAME)
        if frame_position < 0:
            return
        earlier_starts = list(_STACK_START.finditer(recent, 0, frame_position))
        if earlier_starts:
            self._stack = recent[earlier_starts[-1].start() :][:_STACK_BYTES]
            self._stack_is_of_faulting_thread = True

    def _last_bytes(self, count: int) -> bytearray:
        if len(self._tail) >= count:
            return self._tail[-count:]
        return (self._head + self._tail)[-count:]

    def log(self) -> bytes:
        """Return the output so far, with a note in place of any middle part that was dropped."""
        gap = f"\n[lowercheck] {self._dropped_bytes} bytes left out\n" if self._dropped_bytes else ""
        return bytes(self._head + gap.encode() + self._tail)

    def native_stack(self) -> str | None:
        """Return the C++ frames of the thread that faulted, one a line, or None if none were printed."""
        if self._stack is None:
            return None
        # What was kept opens with the wanted stack, and may run on into the next thread's.
        wanted_stack = _STACK_START.split(self._stack)[1].decode(errors="replace")
        return "\n".join(re.findall(r"frame #\d+: .*", wanted_stack)) or None
