"""The wiring table that `tactum build` prints: each signal, its pin and its connection."""

from typing import NamedTuple

from tactum.config.axes import AxisConfig
from tactum.config.rig import RigConfig
from tactum.config.wiring import get_wire_keys
from tactum.wire.pinout import AXIS_SIGNALS, COMMON_SIGNALS, SWITCH, SWITCH_CHAIN, Pinout, Wire

_PULL_DOWN = "4.7k to ground"
_MOTOR_INPUTS = {
    "pwm_dir": {"motor_a": "PWM", "motor_b": "DIR"},
    "bridge": {"motor_a": "IN1", "motor_b": "IN2"},
    "step_dir": {"motor_a": "STEP", "motor_b": "DIR"},
}
_SPI_LINES = {"sck": "SCLK", "cs_n": "chip select", "mosi": "MOSI", "miso": "MISO"}
_SPI0, _SPI1 = {"sck": 23, "mosi": 19, "miso": 21}, {"sck": 40, "mosi": 38, "miso": 35}
_HEADER_PINS = {
    f"/dev/spidev{bus}.{select}": {**pins, "cs_n": select_pin}
    for bus, (pins, select_pins) in enumerate([(_SPI0, (24, 26)), (_SPI1, (12, 11, 36))])
    for select, select_pin in enumerate(select_pins)
}
_CONNECTIONS = {
    "stop_loop": "the emergency stop's normally closed contact, then ground",
    "enable": f"active-high driver enables and brake releases; {_PULL_DOWN}",
    "enable_n": "active-low driver enables; 4.7k to 3.3 V",
    "motor_a": f"the driver's PWM, IN1 or STEP; {_PULL_DOWN}",
    "motor_b": f"the driver's DIR or IN2; {_PULL_DOWN}",
    "encoder_a": "the encoder's A",
    "encoder_b": "the encoder's B",
    SWITCH: "its normally closed limit switches in series, then ground",
    SWITCH_CHAIN: "the normally closed limit switches of every axis in series, then ground",
}
_SIGNAL_ORDER = (*COMMON_SIGNALS, SWITCH_CHAIN, *AXIS_SIGNALS, SWITCH)


class WiringRow(NamedTuple):
    """A signal's name, its board pin, and a description of what to connect to that pin."""

    signal: str
    pin: str
    goes_to: str


def build_wiring_rows(pinout: Pinout, rig: RigConfig | None) -> list[WiringRow]:
    """Return a row for each pin of `pinout`: the common signals first, and then each port's.

    With a `rig`, the rows use its axis names, drivers and SPI device.
    """
    names = get_wire_keys(rig) if rig else {}
    axes: dict[int | None, AxisConfig] = {}
    if rig:
        axes.update(zip(rig.ports, rig.axes.values(), strict=True))
    wires = sorted(
        pinout.pins, key=lambda w: (w.port is not None, w.port, _SIGNAL_ORDER.index(w.signal))
    )
    return [
        WiringRow(
            names.get(wire, str(wire)),
            pinout.pins[wire],
            _describe_connection(wire, axes.get(wire.port), rig),
        )
        for wire in wires
    ]


def format_wiring(rows: list[WiringRow]) -> str:
    """Return `rows` as aligned text columns under a heading."""
    rows = [WiringRow("Signal", "Pin", "Goes to"), *rows]
    signal_width = max(len(row.signal) for row in rows)
    pin_width = max(len(row.pin) for row in rows)
    return "\n".join(
        f"{row.signal:<{signal_width}}  {row.pin:<{pin_width}}  {row.goes_to}" for row in rows
    )


def _describe_connection(wire: Wire, axis: AxisConfig | None, rig: RigConfig | None) -> str:
    """Return what to connect to `wire`, given its `axis`'s driver and the `rig`'s SPI device."""
    if line := _SPI_LINES.get(wire.signal):
        device = (rig or RigConfig()).link.device
        if device in _HEADER_PINS:
            return f"the Pi's {line}, header pin {_HEADER_PINS[device][wire.signal]}"
        return f"the {line} of {device}"
    if axis is None:
        return _CONNECTIONS[wire.signal]
    if motor_input := _MOTOR_INPUTS[axis.driver].get(wire.signal):
        return f"the driver's {motor_input}; {_PULL_DOWN}"
    if wire.signal == SWITCH:
        return _CONNECTIONS[SWITCH] if axis.switch else "nothing, until the axis has switch = true"
    return (
        "nothing: a stepper has no encoder"
        if axis.driver == "step_dir"
        else _CONNECTIONS[wire.signal]
    )
