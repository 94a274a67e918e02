"""Write one MCAP file of a run log."""

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mcap.writer import Writer

from tactum.runlog.format import (
    FORMAT_VERSION,
    METADATA_NAME,
    UNFINISHED_METADATA_NAME,
    LogHeader,
    build_topic_schemas,
)
from tactum.runlog.rotation import rotate_files
from tactum.system.files import sync_directory

# Uncompressed size. A file exceeds its size limit by less than one chunk plus its index.
_CHUNK_BYTES = 1 << 18


class LogFile:
    """One open, exclusively locked MCAP file of a run log.

    The file is created under a temporary name, and is rotated to `path` only once its header is on
    disk, so a full disk displaces no older log. `part` is the file's index within the run.
    """

    def __init__(
        self, path: Path, header: LogHeader, started_ns: int, part: int, keep_files: int
    ) -> None:
        """Create and lock the file, sync its header to disk, and rotate it to `path`.

        `started_ns` is the run's start in nanoseconds since the Unix epoch. Rotation keeps at most
        `keep_files` files.

        Raises:
            OSError: A file operation failed. The temporary file is removed.
        """
        self._started_ns = started_ns
        temporary_path = path.with_name(f".{path.name}.partial")
        self._file = temporary_path.open("wb")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._mcap = Writer(self._file, chunk_size=_CHUNK_BYTES)
            self._write_header(header, part)
            self.sync_to_disk()
            rotate_files(path, temporary_path, keep_files)
            sync_directory(path.parent)
        except OSError:
            self.close_without_index()
            temporary_path.unlink(missing_ok=True)
            raise

    def _write_header(self, header: LogHeader, part: int) -> None:
        """Start the MCAP stream, write the run's metadata, and register each topic and schema."""
        self._mcap.start()
        metadata = {
            "version": str(FORMAT_VERSION),
            "header": json.dumps(asdict(header)),
            "started_ns": str(self._started_ns),
            "part": str(part),
        }
        self._mcap.add_metadata(METADATA_NAME, metadata)
        self._channel_ids = {}
        for topic, schema in build_topic_schemas(header).items():
            schema_id = self._mcap.register_schema(
                f"tactum.{topic[1:].title()}", "jsonschema", json.dumps(schema).encode()
            )
            self._channel_ids[topic] = self._mcap.register_channel(topic, "json", schema_id)

    @property
    def size_bytes(self) -> int:
        """The bytes written so far, excluding the chunk that is still in memory."""
        return self._file.tell()

    def add_message(self, topic: str, fields: dict[str, Any]) -> None:
        """Append `fields` as JSON on `topic`, stamped with the run's start time plus `t_s`."""
        timestamp_ns = max(0, self._started_ns + round(fields["t_s"] * 1e9))
        data = json.dumps(fields).encode()
        self._mcap.add_message(self._channel_ids[topic], timestamp_ns, data, timestamp_ns)

    def sync_to_disk(self) -> None:
        """Write the current chunk and fsync the file."""
        self._mcap.flush()  # type: ignore[no-untyped-call]
        self._flush_and_fsync()

    def finish_file(self, ends_run: bool) -> None:
        """Write the index, fsync and close. Unless `ends_run`, mark the run as unfinished."""
        if not ends_run:
            self._mcap.add_metadata(UNFINISHED_METADATA_NAME, {})
        self._mcap.finish()  # type: ignore[no-untyped-call]
        self._flush_and_fsync()
        self._file.close()

    def close_without_index(self) -> None:
        """Close the file without finishing it, ignoring I/O errors."""
        with suppress(OSError):
            self._file.close()

    def _flush_and_fsync(self) -> None:
        """Flush the file object's buffer, and block until the kernel has written it to disk."""
        self._file.flush()
        os.fsync(self._file.fileno())
