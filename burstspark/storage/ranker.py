"""Reading and serializing `ranker.json`."""

import json
import math

import msgspec

from burstspark.errors import InputError
from burstspark.storage.manifest import read_versioned_json
from burstspark.storage.path import StoragePath
from burstspark.storage.schemas import SIGNALS
from burstspark.tags.rankboost import Ranker

RANKER_FILE = "ranker.json"
RANKER_FORMAT_VERSION = 1  # independent of the results' `FORMAT_VERSION`


def read_ranker(file: StoragePath) -> Ranker:
    content = read_versioned_json(file, "ranker")
    try:
        ranker = msgspec.convert([content.get(name) for name in Ranker._fields], Ranker)
    except msgspec.ValidationError as error:
        raise InputError(f"{file} is a damaged ranker: {error}") from None
    if not set(ranker.weights) <= set(SIGNALS) or not all(map(math.isfinite, ranker.weights.values())):
        raise InputError(f"{file}: weights must be finite numbers for {', '.join(SIGNALS)}")
    return ranker


def serialize_ranker(ranker: Ranker) -> bytes:
    content = {"burstspark": "ranker", "format_version": RANKER_FORMAT_VERSION, **ranker._asdict()}
    return json.dumps(content, indent=1).encode()
