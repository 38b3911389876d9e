"""Finding MLLP's frames in a stream of bytes, however it is cut."""

from bsiwatch.formats.hl7v2.message import MAX_BYTES

START = b"\x0b"
END = b"\x1c"
_BETWEEN = b"\r\n\t \0"


class NotMllp(Exception):
    """Bytes came outside a frame. They may be a web page's request, with a frame in its body."""


class FrameParser:
    """Splits a byte stream into frames. Of an oversized one, it keeps just enough to refuse it."""

    def __init__(self) -> None:
        self._open: bytearray | None = None

    @property
    def unfinished(self) -> bool:
        return self._open is not None

    @property
    def held(self) -> int:
        return len(self._open or b"")

    def feed(self, data: bytes) -> list[bytes]:
        """Return the frames that these bytes complete."""
        *ended, rest = data.split(END)
        frames = []
        for piece in ended:
            self._add(piece)
            if self._open is not None:
                frame = bytes(self._open)
                self._open = None
                # A sender that gave up halfway starts again without ending the frame.
                again = frame.rfind(START + b"MSH") if len(frame) <= MAX_BYTES else -1
                frames.append(frame[again + 1 :])
        self._add(rest)
        return frames

    def _add(self, piece: bytes) -> None:
        if self._open is None:
            if not (piece := piece.lstrip(_BETWEEN)):
                return
            if not piece.startswith(START):
                raise NotMllp
            self._open = bytearray()
            piece = piece[1:]
        self._open += piece[: MAX_BYTES + 1 - len(self._open)]


def framed(message: bytes) -> bytes:
    return START + message + END + b"\r"
