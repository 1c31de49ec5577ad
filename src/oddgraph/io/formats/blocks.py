"""Streams a file as blocks of whole UTF-8 lines, so that its bytes are never all in memory at once."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

from oddgraph._core import InputError, format_option, show_progress
from oddgraph._core.resources import require_memory
from oddgraph.io.base import MEMORY_HINT, summarise_error

BLOCK_BYTES = 1 << 23  # also the maximum length of a line
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_MEMORY_BYTES_PER_TEXT_BYTE = 2.5
_MIN_MEMORY_BYTES_PER_CELL = 20
_SAMPLE_BYTES = 1 << 16


def read_text_blocks(path: Path, encoding: str | None, notes: list[str]) -> Generator[bytes]:
    """Yield `path` as UTF-8 with line feeds. Each block ends in one. A detected code page is appended to `notes`."""
    remainder = b""
    for index, block in enumerate(transcode_blocks(read_byte_blocks(path), path.name, encoding, notes)):
        block = remainder + (block if index else block.removeprefix(codecs.BOM_UTF8))
        # A final carriage return stays in the remainder, because the next block may start with its line feed.
        stop = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        block, remainder = block[:stop], block[stop:]
        if len(remainder) > BLOCK_BYTES:
            raise InputError(
                f"{path.name} has a line of more than {BLOCK_BYTES >> 20} MiB. "
                "Save it as CSV or JSON Lines, with one row on each line."
            )
        if block:
            yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
    if remainder := remainder.rstrip(b"\r\x1a"):
        yield remainder + b"\n"


def read_byte_blocks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed bytes of `path`. Before each block, check that the unread part would fit in memory."""
    file_size = path.stat().st_size
    with path.open("rb") as file, show_progress(f"Reading {path.name}", file_size or None) as update_progress:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
                if file_size:
                    update_progress(file.tell())
                    unread_bytes = stream.tell() * (file_size / file.tell() - 1)
                    required_bytes = unread_bytes * _estimate_memory_ratio(block[:_SAMPLE_BYTES])
                    require_memory(required_bytes, f"Reading {path.name}", MEMORY_HINT)
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{path.name} is a damaged gzip file: {summarise_error(error)}. Copy or export it again."
            ) from error


def _estimate_memory_ratio(sample: bytes) -> float:
    """Return the bytes of memory that each byte of text like `sample` occupies once it is parsed into cells."""
    cell_count = sum(map(sample.count, b",;|\t\n"))
    return max(_MEMORY_BYTES_PER_TEXT_BYTE, cell_count * _MIN_MEMORY_BYTES_PER_CELL / len(sample))


def transcode_blocks(
    blocks: Iterator[bytes], source_name: str, encoding: str | None, notes: list[str]
) -> Iterator[bytes]:
    """Yield `blocks` as UTF-8. If `encoding` is None, it is detected from the first block that is not ASCII."""
    hint = f"Name its encoding with {format_option('encoding')}, or save it as UTF-8."
    decoder = _make_decoder(encoding) if encoding else None
    for block in blocks:
        if decoder is None and not block.isascii():
            encoding = _detect_encoding(block)
            if encoding is None:
                raise InputError(f"{source_name} is not text in UTF-8, UTF-16 or Windows-1252. {hint}")
            if encoding == "cp1252":
                notes.append("read as Windows-1252")
            decoder = _make_decoder(encoding)
        try:
            text = block if decoder is None else decoder.decode(block).encode()
        except UnicodeError as error:
            raise InputError(
                f"{source_name} is not {encoding} text throughout: {summarise_error(error)}. {hint}"
            ) from error
        if text.count(0, 0, 400) * 3 > len(text[:400]):
            raise InputError(f"{source_name} is full of NUL bytes: a binary file, or UTF-16 without a BOM. {hint}")
        yield text
    if decoder is not None and decoder.getstate()[0]:
        raise InputError(f"{source_name} ends in the middle of a character. Copy or export it again.")


def _detect_encoding(block: bytes) -> str | None:
    from charset_normalizer import from_bytes

    sample = block[:-1] if len(block) % 2 and block.endswith(b"\n") else block  # UTF-16 needs an even length.
    # The library's mess ratio is tuned for prose: it rejects "£5", and ranks Windows-1252 above UTF-8 for "€".
    matches = from_bytes(sample, cp_isolation=_DETECTED_ENCODINGS, threshold=100, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_DETECTED_ENCODINGS.index, default=None)


def _make_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Unlike `codecs.lookup`, this also rejects non-text codecs.
    except (LookupError, ValueError) as error:
        raise InputError(f"There is no encoding {encoding!r}. Try a name such as cp1251 or shift_jis.") from error
    return codecs.getincrementaldecoder(encoding)()
