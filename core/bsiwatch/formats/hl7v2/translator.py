"""From the bytes of one message to events."""

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2 import adt, results
from bsiwatch.formats.hl7v2.message import MAX_BYTES, Message
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.measurements import Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation

# In MSH-11 these mean training, debugging, testing and validation.
_NOT_PRODUCTION = ("T", "D", "N", "V")


class Hl7Translator:
    """Translates HL7 v2 messages to events.

    It keeps no patient data between messages, and is not thread-safe.
    """

    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._site = site
        self._directory = Directory(site)
        self._results = results.ResultReader(site, Measurements(site, catalogue), self._directory)

    def translate(self, data: bytes) -> tuple[Message | None, Translation]:
        """Parse and translate one message. Bad input never raises.

        The message is None if even its header cannot be read.
        """
        message = None
        into = Translation()
        try:
            message = Message(data, self._site)
            into.sender = message.sender
            if len(data) > MAX_BYTES:
                raise Refusal(f"the message is over {MAX_BYTES} bytes")
            self._read(message, into)
        except Refusal as refusal:
            into.part_index = 0
            into.reject(refusal)
        return message, into

    def _read(self, message: Message, into: Translation) -> None:
        kind, trigger = map(message.unescape, message.components(message.header[9], 2))
        if reason := self._why_unsupported(message, kind, trigger):
            into.unsupported = True
            raise Refusal(reason)
        structure = f"{kind}^{trigger}"
        if structure in results.RESULT_MESSAGES or structure in results.ORDER_MESSAGES:
            self._results.read(message, structure, into)
        elif kind == "ADT" and trigger in adt.TRIGGERS:
            adt.AdtReader(message, trigger, self._site, self._directory, into).read(
                message.segments()
            )
        else:
            into.note("ignored", f"{kind[:3]}^{trigger[:3]} messages are not read")

    def _why_unsupported(self, message: Message, kind: str, trigger: str) -> str | None:
        """The reason to refuse a message for its version, its type or its processing id."""
        if not message.header[12].lstrip().startswith("2."):
            return "MSH-12 is not a version from 2.3 to 2.8"
        if not kind:
            return "MSH-9 names no type of message"
        if kind == "ADT" and not trigger:
            return "MSH-9 names no trigger event, such as A01"
        processing = message.text(message.header[11]).upper()
        if processing in _NOT_PRODUCTION and not self._site.test_messages:
            return "MSH-11 marks a training or test message: set test_messages to take those"
        return None
