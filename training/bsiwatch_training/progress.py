"""The callback types through which long-running work reports its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]


def silent(label: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda amount: None)
