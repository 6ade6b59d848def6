"""The hardware's answers: a checksum of each exact one, a sample of each bounded one."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("hardware.json.gz")
SAMPLE = slice(None, None, 13)


def summarize(answer, bound):
    return answer[SAMPLE].tolist() if bound else zlib.crc32(answer.tobytes())


def save(device, summaries):
    text = json.dumps({"device": device, "answers": summaries})
    PATH.write_bytes(gzip.compress(text.encode(), mtime=0))


def load():
    return json.loads(gzip.decompress(PATH.read_bytes()))["answers"]


def close(actual, expected, bound):
    """Which words of two answers are within `bound` of each other."""
    with np.errstate(invalid="ignore"):
        values = [np.array(words, actual.dtype).view(bound.dtype) for words in (actual, expected)]
        a, b = (value.astype(np.float64) for value in values)
        within = np.isclose(a, b, bound.relative, bound.absolute, equal_nan=True)
    return within.reshape(len(actual), -1).all(axis=1)


def matches(answer, summary, bound):
    return (
        close(answer[SAMPLE], summary, bound).all() if bound else summarize(answer, None) == summary
    )
