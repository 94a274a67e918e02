"""Exactly-once execution of requests over a link that can drop or corrupt frames."""

from functools import lru_cache
from typing import NamedTuple

from tactum.errors import RigError
from tactum.link.diagnosis import diagnose_link
from tactum.link.port import Port
from tactum.wire import frames
from tactum.wire.frames import Command, Outcome

TIMEOUT_S = 0.25
MIN_ATTEMPTS = 8  # so that being descheduled for the whole timeout is not a link error
_OUTCOMES = tuple(Outcome)
_BODY_START = 1 + frames.REPLY_PREAMBLE_WORDS


class LinkError(RigError):
    """The core is unreachable, or its replies are invalid."""


def build_invalid_reply_error(problem: str) -> LinkError:
    """Return the error for a reply that passed its CRC but has the defect `problem`.

    The CRC rules out the wiring, so the hint is to flash the board again.
    """
    return LinkError(
        f"the core's reply has a valid CRC but invalid contents: {problem}.",
        hint="Run 'tactum build', and flash the board again.",
    )


class Reply(NamedTuple):
    """A decoded reply.

    Attributes:
        outcome: Whether the request took effect, or why it was refused.
        state: `frames.State` bits.
        faults: `Fault` bits.
        faulty_axes: One bit for each port whose axis latched a fault.
        tick: The next servo tick to run, modulo 2^32.
        request_time_s: The port's time when the request was first sent. The core read `tick` no
            earlier.
        body: The unsigned words after the tick.
    """

    outcome: Outcome
    state: int
    faults: int
    faulty_axes: int
    tick: int
    request_time_s: float
    body: tuple[int, ...]


@lru_cache
def _get_poll_frame(body_words: int) -> bytes:
    """Return the zero bytes that clock out a reply whose body has `body_words` words."""
    return bytes(frames.count_reply_bytes(body_words))


@lru_cache(64)  # the status word seldom changes
def _decode_status(word: int) -> tuple[Outcome, int, int, int]:
    """Split a status `word` into its outcome, state bits, fault bits and faulty-axis bits."""
    if (code := frames.OUTCOME.unpack(word)) >= len(_OUTCOMES):
        raise build_invalid_reply_error(f"the outcome code {code} is unknown")
    faults, faulty_axes = frames.FAULTS.unpack(word), frames.FAULTY_AXES.unpack(word)
    return _OUTCOMES[code], frames.STATE.unpack(word), faults, faulty_axes


def exchange_frames(
    port: Port, command: Command, sequence: int, payload: bytes, body_words: int, wait_s: float = 0
) -> Reply:
    """Send a request until an intact reply with its `sequence` number arrives, and return it.

    The core executes a repeated request only once. `body_words` is the expected length of the
    reply's body, and `wait_s` the delay between sending and polling.

    Raises:
        LinkError: No reply arrived within `TIMEOUT_S` + `wait_s` and `MIN_ATTEMPTS` polls.
    """
    request = frames.encode_frame(command, sequence, payload)
    poll_frame = _get_poll_frame(body_words)
    unmatched_replies: list[bytes] = []
    request_time_s = None
    deadline_s = port.now_s() + TIMEOUT_S + wait_s
    core_is_busy = False
    while len(unmatched_replies) < MIN_ATTEMPTS or port.now_s() < deadline_s:
        if not core_is_busy:
            port.transfer(request)
            request_time_s = request_time_s or port.now_s()
            if wait_s:
                port.sleep(wait_s)
        received = port.transfer(poll_frame)
        words = frames.decode_reply(received)
        if words and len(words) >= _BODY_START and frames.SEQUENCE.unpack(words[0]) == sequence:
            assert request_time_s is not None
            return Reply(*_decode_status(words[1]), words[2], request_time_s, words[_BODY_START:])
        core_is_busy = received[0] == frames.MARKER_BUSY
        unmatched_replies.append(received)
    # Read enough for any reply, even one that arrives a few bits late.
    unmatched_replies.append(
        port.transfer(bytes(frames.count_reply_bytes(frames.LENGTH.max_value)))
    )
    cause, hint = diagnose_link(unmatched_replies[-MIN_ATTEMPTS:])
    raise LinkError(f"no reply from the core: {cause}", hint=hint)
