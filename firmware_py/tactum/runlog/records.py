"""Read the intact records of an MCAP file, with size limits for corrupt or crafted files."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader

from mcap.exceptions import McapError
from mcap.records import Chunk, McapRecord
from mcap.stream_reader import MAGIC_SIZE, StreamReader, breakup_chunk
from zstandard import ZstdDecompressor, ZstdError

from tactum.errors import UserError

MAX_RECORD_BYTES = 64 << 20  # compressed or decompressed
MAX_COMPRESSION_RATIO = 500
_RATIO_EXEMPT_BYTES = 4 << 20  # decompressed bytes allowed at any compression ratio
_CORRUPTION_ERRORS = (McapError, ZstdError, struct.error, ValueError, OverflowError, MemoryError)


def read_top_level_records(file: BufferedReader) -> Iterator[McapRecord]:
    """Yield the top-level records of `file`, with chunks still compressed, up to any corruption.

    A power cut can leave a tail of zero bytes, which `StreamReader` would skip 9 bytes at a time
    as empty records of an unknown type. Reading therefore stops at an opcode of zero.
    """
    if _is_zero_byte_at(file, MAGIC_SIZE):
        return
    reader = StreamReader(
        file, emit_chunks=True, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES
    )
    with suppress(*_CORRUPTION_ERRORS):
        for record in reader.records:
            yield record
            if _is_zero_byte_at(file, 0):
                return


def _is_zero_byte_at(file: BufferedReader, offset: int) -> bool:
    """Return whether the byte `offset` bytes past the read position is 0, without consuming it."""
    return file.peek(offset + 1)[offset : offset + 1] == b"\0"


def read_intact_records(file: BufferedReader) -> Iterator[McapRecord]:
    """Yield the records of `file`, with chunks expanded, up to the first corrupt record.

    Raises `UserError` if a chunk uses lz4 or exceeds the decompression limits.
    """
    allowed_bytes = _RATIO_EXEMPT_BYTES
    for record in read_top_level_records(file):
        if not isinstance(record, Chunk):
            yield record
            continue
        allowed_bytes += MAX_COMPRESSION_RATIO * len(record.data)
        try:
            data = _decompress_chunk(record, min(allowed_bytes, MAX_RECORD_BYTES), file.name)
            chunk_records = breakup_chunk(
                replace(record, compression="", data=data), validate_crc=True
            )
        except UserError:
            raise
        except _CORRUPTION_ERRORS:
            return
        allowed_bytes -= len(data)
        yield from chunk_records


def _decompress_chunk(chunk: Chunk, max_bytes: int, error_context: str) -> bytes:
    """Return the decompressed data of `chunk`, ignoring the size that the chunk declares.

    Raises `UserError` if the chunk uses lz4 or decompresses to more than `max_bytes`.
    """
    if chunk.compression == "lz4":
        raise UserError(
            f"{error_context}: a log is compressed with zstd, got lz4.",
            hint="Use the original file.",
        )
    if chunk.compression != "zstd":
        return chunk.data
    data = ZstdDecompressor().stream_reader(chunk.data).read(max_bytes + 1)
    if len(data) > max_bytes:
        raise UserError(
            f"{error_context}: the file unpacks to over {MAX_COMPRESSION_RATIO} times its size, "
            f"or has a chunk of over {MAX_RECORD_BYTES >> 20} MiB, which no run log does.",
            hint="Check where it came from.",
        )
    return data
