"""Stopping a job part of the way, and comparing what comes of it with an unbroken run."""

from pathlib import Path

from tensordb.converters import parts
from tests import classic
from tests.support import tree


def stored(folder):
    """The unused space in an LMDB's pages holds leftovers, which a restart changes."""
    return {
        name: classic.items(Path(folder, name)) if name.endswith(".mdb") else data
        for name, data in tree(folder).items()
    }


def interrupt_after(monkeypatch, rows):
    """Ctrl-C once the spans past `rows` are reached. Returns the spans that were run."""
    spans, encode = [], parts.encode_span

    def watched(plan, span):
        if rows is not None and span.start > rows:
            raise KeyboardInterrupt
        spans.append(span)
        return encode(plan, span)

    monkeypatch.setattr(parts, "encode_span", watched)
    monkeypatch.setattr(parts, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("tensordb.engine.flow._CHUNK_BYTES", 40_000)
    monkeypatch.setattr("tensordb.formats.lmdb.writer._TRANSACTION_BYTES", 50_000)
    return spans
