"""A child's output, kept within a bound. Runs in the worker."""

import re

HEAD_BYTES = 64 * 1024
TAIL_BYTES = 192 * 1024
_STACK_BYTES = 32 * 1024
# How torch's handler opens each thread's stack, and the frame that only the faulting thread has.
_FAULTING = b"::fatalSignalHandler("
_STACK_START = re.compile(rb"SIG[A-Z]{2,8}\(\d+\), PID: \d+, Thread \d+")


class Capture:
    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._stack: bytearray | None = None
        self._is_faulting = False

    def feed(self, data: bytes) -> None:
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if self._stack is not None:
            self._stack += data[: max(_STACK_BYTES - len(self._stack), 0)]
        elif b"Thread" in data or b"Thread" in self._recent(len(data) + 16):
            # Kept apart, because on many cores the other threads' stacks would push it out of the tail.
            recent = self._recent(len(data) + 64)
            if found := _STACK_START.search(recent):
                self._stack = recent[found.start() :][:_STACK_BYTES]
        if self._stack is not None and not self._is_faulting:
            self._find_faulting(self._recent(len(data) + _STACK_BYTES))
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def _find_faulting(self, recent: bytearray) -> None:
        """HTP runs ops on threads of its own, and the first stack is then of the one that waits for them."""
        if starts := list(_STACK_START.finditer(recent, 0, max(recent.find(_FAULTING), 0))):
            self._stack, self._is_faulting = recent[starts[-1].start() :][:_STACK_BYTES], True

    def _recent(self, count: int) -> bytearray:
        return self._tail[-count:] if len(self._tail) >= count else (self._head + self._tail)[-count:]

    def log(self) -> bytes:
        gap = f"\n[lowercheck] {self._dropped} bytes left out\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail)

    def native_stack(self) -> str | None:
        """The faulting thread's frames."""
        if self._stack is None:
            return None
        first = _STACK_START.split(self._stack)[1].decode(errors="replace")
        return "\n".join(re.findall(r"frame #\d+: .*", first)) or None
