"""Optional lines on the Pi's GPIO header: a teach button, an enable switch and a status LED.

Each switch connects its pin to ground against a pull-up, so a broken wire reads as released. The
pins are polled, because edge detection needs a thread and fails on some kernels.
"""

import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tactum.errors import UserError

HEADER_PINS = range(2, 28)  # Pins 0 and 1 are reserved for a HAT's EEPROM.
SPI_PINS = range(7, 12)
I2C_PINS, I2C_DEVICE = (2, 3), Path("/dev/i2c-1")
DEBOUNCE_S = 0.02
BLINK_PERIOD_S = 1.0
# Each character is the LED's level for an equal fraction of the period.
BLINK_PATTERNS = {"armed": "1", "disarmed": "1000000000", "fault": "1010101010"}
DEFAULT_BLINK_PATTERN = "10"


class _DebouncedSwitch:
    """Switch state that follows a reading once the reading has been stable for `DEBOUNCE_S`."""

    def __init__(self, is_closed: bool, now_s: float) -> None:
        """Start in the state `is_closed`, with the debounce interval beginning at `now_s`."""
        self.is_closed = self._last_reading = is_closed
        self._changed_s = now_s

    def debounce_reading(self, reads_closed: bool, now_s: float) -> bool:
        """Record a raw reading taken at `now_s`, and return the debounced `is_closed`."""
        if reads_closed != self._last_reading:
            self._last_reading, self._changed_s = reads_closed, now_s
        elif now_s - self._changed_s >= DEBOUNCE_S:
            self.is_closed = reads_closed
        return self.is_closed


class GpioLines:
    """The claimed GPIO lines, any of which may be absent. Call each method on every tick.

    No method blocks.
    """

    def __init__(
        self,
        driver: Any,
        teach_button: int | None,
        enable_switch: int | None,
        status_led: int | None,
        now_s: Callable[[], float],
    ) -> None:
        """Read the button's initial state, and start with the enable switch open and the LED off.

        Args:
            driver: The `RPi.GPIO` module with the pins already claimed, or None if no pin is used.
            teach_button: The button's BCM pin number, or None.
            enable_switch: The switch's BCM pin number, or None.
            status_led: The LED's BCM pin number, or None.
            now_s: Returns the current time in seconds.
        """
        self._driver, self._now_s = driver, now_s
        self._button_pin, self._switch_pin, self._led_pin = teach_button, enable_switch, status_led
        # A button that is closed at start-up is stuck, and does not count as a press.
        self._button = _DebouncedSwitch(
            teach_button is not None and self._is_low(teach_button), now_s()
        )
        self._switch = _DebouncedSwitch(False, now_s())
        self._is_lit = False

    def poll_teach_button(self) -> bool:
        """Sample the teach button, and return True once for each debounced press."""
        if self._button_pin is None:
            return False
        was_closed = self._button.is_closed
        is_closed = self._button.debounce_reading(self._is_low(self._button_pin), self._now_s())
        return is_closed and not was_closed

    def poll_enable_switch(self) -> bool:
        """Sample the enable switch, and return True if it is closed or not configured.

        Closing is debounced. Opening takes effect immediately.
        """
        if self._switch_pin is None:
            return True
        if not (reads_closed := self._is_low(self._switch_pin)):
            self._switch.is_closed = False
        return self._switch.debounce_reading(reads_closed, self._now_s())

    def update_status_led(self, state: str) -> None:
        """Drive the LED with the blink pattern for the rig's `state`.

        The LED is steady when armed, flashes briefly when disarmed, blinks fast on a fault, and
        blinks slowly in any other state.
        """
        if self._led_pin is None:
            return
        pattern = BLINK_PATTERNS.get(state, DEFAULT_BLINK_PATTERN)
        is_lit = pattern[int(self._now_s() / BLINK_PERIOD_S * len(pattern)) % len(pattern)] == "1"
        if is_lit != self._is_lit:
            self._is_lit = is_lit
            with suppress(Exception):  # An LED failure must not stop the control loop.
                self._driver.output(self._led_pin, is_lit)

    def _is_low(self, pin: int) -> bool:
        """Return whether `pin` reads low, or False if the read fails."""
        try:
            return not self._driver.input(pin)
        except Exception:  # lgpio's errors have no narrower base. An unreadable switch is open.
            return False


@contextmanager
def open_gpio(
    teach_button: int | None,
    enable_switch: int | None,
    status_led: int | None,
    now_s: Callable[[], float] = time.monotonic,
) -> Iterator[GpioLines]:
    """Claim the given BCM pins, yield their `GpioLines`, and release the pins on exit.

    If every pin is None, no driver is imported, so this works on any computer.

    Raises:
        UserError: A pin is invalid or busy, or RPi.GPIO is unavailable.
    """
    pin_settings = {
        "teach_button": teach_button,
        "enable_switch": enable_switch,
        "status_led": status_led,
    }
    pins = {key: pin for key, pin in pin_settings.items() if pin is not None}
    _check_pins(pins)
    driver = _import_driver() if pins else None
    claimed: list[int] = []
    try:
        for key, pin in pins.items():
            _claim_pin(driver, key, pin)
            claimed.append(pin)
        yield GpioLines(driver, teach_button, enable_switch, status_led, now_s)
    finally:
        if driver and claimed:
            driver.cleanup(claimed)


def _check_pins(pins: dict[str, int]) -> None:
    """Raise a `UserError` if a pin is off the header, reserved for a bus, or used twice."""
    for key, pin in pins.items():
        if pin not in HEADER_PINS or pin in SPI_PINS:
            raise UserError(
                f"gpio.{key} must be a BCM number from {HEADER_PINS[0]} to {HEADER_PINS[-1]}, "
                f"except SPI's {SPI_PINS[0]} to {SPI_PINS[-1]}, got {pin}.",
                hint="Choose another pin.",
            )
        if pin in I2C_PINS and I2C_DEVICE.exists():  # Claiming the pin would disable the bus.
            raise UserError(
                f"gpio.{key} is {pin}, which I2C is using.",
                hint="Choose another pin, or remove dtparam=i2c_arm=on from "
                "/boot/firmware/config.txt.",
            )
        if list(pins.values()).count(pin) > 1:
            raise UserError(
                f"gpio.{key} shares pin {pin} with another line.",
                hint="Assign each line its own pin.",
            )


def _import_driver() -> Any:
    """Return the `RPi.GPIO` module, or raise a `UserError` with installation steps."""
    try:
        return importlib.import_module("RPi.GPIO")
    except ImportError as error:
        raise UserError(
            "[gpio] needs RPi.GPIO.",
            hint="Run 'sudo apt install python3-rpi-lgpio' and create the virtual environment "
            "with --system-site-packages, or remove [gpio].",
        ) from error
    except (RuntimeError, OSError) as error:
        raise UserError(
            f"[gpio]: RPi.GPIO does not load ({error}).",
            hint="Run on a Raspberry Pi, from a writable directory, or remove [gpio].",
        ) from error


def _claim_pin(driver: Any, key: str, pin: int) -> None:
    """Configure `pin` as an output if `key` is the status LED, else as an input with a pull-up."""
    try:
        driver.setwarnings(False)  # RPi.GPIO warns about the fixed pull-ups on pins 2 and 3.
        driver.setmode(driver.BCM)
        if key == "status_led":
            driver.setup(pin, driver.OUT, initial=driver.LOW)
        else:
            driver.setup(pin, driver.IN, pull_up_down=driver.PUD_UP)
    except Exception as error:
        raise UserError(
            f"gpio.{key}: cannot claim pin {pin} ({error}).",
            hint="Join the gpio group, check that nothing else uses the pin, and use "
            "python3-rpi-lgpio instead of the original RPi.GPIO.",
        ) from error
