"""Read and write recordings: time series of named channels, stored as plain CSV."""

from typing import TYPE_CHECKING

import lazy_loader

__all__ = [
    "ReadingOptions",
    "Recording",
    "match_channels",
    "read_channel_names",
    "read_recording",
    "write_recording",
]

if TYPE_CHECKING:
    from tactum.recording.channels import match_channels
    from tactum.recording.options import ReadingOptions
    from tactum.recording.reader import read_channel_names, read_recording
    from tactum.recording.recording import Recording
    from tactum.recording.writer import write_recording
else:
    # Command modules import `options` to build their parsers, and --help must not load NumPy.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "channels": ["match_channels"],
            "options": ["ReadingOptions"],
            "reader": ["read_channel_names", "read_recording"],
            "recording": ["Recording"],
            "writer": ["write_recording"],
        },
    )
