"""Progress messages."""

import logging

log = logging.getLogger("burstspark")

INPUT_ACCEPTED = {"accepted": True}  # `extra` of the log record that ends input validation


class ProgressHandler(logging.StreamHandler):
    """Logs to stderr. Unless that is a terminal, buffers until INPUT_ACCEPTED, so an input error is the only line."""

    def __init__(self) -> None:
        super().__init__()
        self._buffered_records: list[logging.LogRecord] = []
        self._is_unbuffered = self.stream.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        self._buffered_records.append(record)
        self._is_unbuffered |= hasattr(record, "accepted")
        while self._is_unbuffered and self._buffered_records:
            super().emit(self._buffered_records.pop(0))
