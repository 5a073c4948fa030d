"""Starting Spark's JVM while the command line imports the pipelines. Each takes over a second."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from burstspark.errors import InputError
from burstspark.ingest.files import list_input_files, sum_file_sizes
from burstspark.settings import SETTINGS_BY_JOB, TagSettings, resolve_settings
from burstspark.spark import session


def start_jvm_async(command: str, inputs: Sequence[str], overrides: Mapping[str, Any]) -> None:
    """Start the JVM in a thread. An `InputError` is suppressed, because the command raises it again and reports it."""

    def start_jvm() -> None:
        with suppress(InputError):
            session.start_configured_jvm(settings, input_bytes)

    with suppress(InputError):
        # `update` and `label` take a few settings of either job, and the rest from the result.
        settings = resolve_settings(SETTINGS_BY_JOB.get(command, TagSettings), overrides)
        input_bytes = sum_file_sizes(list_input_files(inputs, settings))
        threading.Thread(target=start_jvm).start()
