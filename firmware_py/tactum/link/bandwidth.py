"""The check that a rig's SPI traffic fits in its control tick."""

import math

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.recognition.library import Library
from tactum.wire.boards import MAX_SPI_HZ, CoreSpec
from tactum.wire.fields import WORD_BYTES
from tactum.wire.frames import count_reply_bytes
from tactum.wire.registers import SEGMENT_WORDS, TELEMETRY_WORDS

MAX_TICK_FRACTION = 0.7
CLOCKS_PER_BYTE = 9  # a Pi 3 or 4 idles for one clock after each byte
TRANSFER_START_S = 15e-6
SEGMENTS_PER_AXIS = 5  # sent on each tick while following a changing velocity
_FRAMING_WORDS = 2


def compute_samples_per_tick(rig: RigConfig, control_hz: float) -> int:
    """Return the samples to process per control loop iteration, for a loop run at `control_hz`.

    This is `rig.link.control_hz / control_hz`, rounded and at least 1. It exceeds 1 only for a slow
    simulated core.
    """
    return max(1, round(rig.link.control_hz / control_hz))


def check_bandwidth(
    rig: RigConfig,
    spec: CoreSpec,
    library: Library | None,
    control_hz: float,
    sample_count: int = 1,
) -> None:
    """Raise `UserError` if SPI traffic needs over `MAX_TICK_FRACTION` of a `control_hz` period.

    The estimate is for a period that scores `sample_count` samples against `library`, and sends a
    new velocity to every axis that can receive one.
    """
    guided_axis_counts = [len(action.axes or ()) for action in (*rig.bindings, *rig.steps)]
    moving_axis_count = max(
        *guided_axis_counts, len(rig.lead.axes if rig.lead else ()), min(1, len(rig.axes))
    )
    move_words = 1 + moving_axis_count * (1 + SEGMENTS_PER_AXIS * SEGMENT_WORDS)
    transfer_sizes = [
        WORD_BYTES * (_FRAMING_WORDS + move_words),
        count_reply_bytes(spec.axes * TELEMETRY_WORDS),
    ]
    scoring_s = 0.0
    if library:
        shape = library.quantized.shape
        scoring_sizes = [
            WORD_BYTES * (_FRAMING_WORDS + shape.feature_words),
            count_reply_bytes(shape.states),
        ]
        transfer_sizes += scoring_sizes * sample_count
        scoring_s = sample_count * shape.beats / spec.clock_hz
    clocks = CLOCKS_PER_BYTE * sum(transfer_sizes)
    fixed_s = scoring_s + TRANSFER_START_S * len(transfer_sizes)
    tick_fraction = (clocks / rig.link.clock_hz + fixed_s) * control_hz
    if tick_fraction > MAX_TICK_FRACTION:
        max_control_hz = math.floor(control_hz * MAX_TICK_FRACTION / tick_fraction)
        hint = f"Lower link.control_hz to {max_control_hz}"
        if clocks < (spare_s := MAX_TICK_FRACTION / control_hz - fixed_s) * MAX_SPI_HZ:
            needed_hz = math.ceil(clocks / spare_s / 1e5) * 100_000
            hint += f", or raise link.clock_hz to {needed_hz} if 'tactum doctor' finds no errors"
        raise UserError(
            f"{rig.path}: SPI traffic needs {math.ceil(100 * tick_fraction)}% of a control tick, "
            f"and must be at most {MAX_TICK_FRACTION:.0%}.",
            hint=f"{hint}.",
        )
