"""A rig's pinout, and checks that a core or bitstream matches it."""

from pathlib import Path

from tactum.config.pins import build_wire_keys, resolve_pinout
from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.wire.boards import BOARDS, NO_WIRING, Board, CoreSpec, find_board
from tactum.wire.manifest import read_manifest
from tactum.wire.pinout import Pinout, Wire, assign_pins


def build_rig_pinout(rig: RigConfig) -> Pinout:
    """Return the pinout of the core that `tactum build` generates for `rig`."""
    return resolve_pinout(rig.board, rig.axis_ports, rig.pins)


def get_wire_keys(rig: RigConfig) -> dict[Wire, str]:
    """Map each possible signal of `rig` to its key in the [pins] table, such as "x.motor_a"."""
    return build_wire_keys(rig.axis_ports)


def check_core_wiring(rig: RigConfig, spec: CoreSpec) -> None:
    """Raise a `UserError` unless the core that `spec` describes is wired as `rig` is.

    A core matches the rig that it was built for. If the rig has no [pins], so does any core with
    the board's default wiring and enough axes. A simulated core has no pins, and only needs enough
    axes.
    """
    if mismatch := _describe_mismatch(rig, spec):
        raise UserError(
            f"{rig.path}: {mismatch}.",
            hint="Check `board` and the wiring, and then run 'tactum build' and 'tactum flash' "
            "with this rig file.",
        )


def _describe_mismatch(rig: RigConfig, spec: CoreSpec) -> str | None:
    """Return how the core's axes or pins differ from the rig's, or None if they are compatible."""
    for name, port in zip(rig.axes, rig.ports, strict=True):
        if port >= spec.axes:
            return f"axes.{name} is on port {port}, and the core's last port is {spec.axes - 1}"
    if spec.wiring_checksum in (NO_WIRING, build_rig_pinout(rig).checksum):
        return None
    if _has_default_wiring(find_board(rig.board), spec):
        return "the core has the board's default pins, not those in [pins]" if rig.pins else None
    for name in BOARDS:
        if _has_default_wiring(find_board(name), spec):
            return f"the core was built for the {name}, and this rig's board is {rig.board}"
    return "the core was built for another board or other pins than this rig's"


def _has_default_wiring(board: Board, spec: CoreSpec) -> bool:
    """Return whether `spec` has the wiring checksum of `board`'s default pinout for its axes."""
    fits = spec.axes <= board.core.axes
    return fits and spec.wiring_checksum == assign_pins(board, range(spec.axes)).checksum


def check_bitstream(rig: RigConfig, bitstream: Path) -> None:
    """Raise a `UserError` unless `bitstream` matches its manifest and is wired as `rig` is."""
    core = read_manifest(bitstream).core
    try:
        check_core_wiring(rig, core)
    except UserError as error:
        raise UserError(f"{bitstream} does not suit {error.message}", hint=error.hint) from error
