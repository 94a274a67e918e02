"""The optional GPIO lines, with a fake RPi.GPIO and a simulated clock."""

import sys
import warnings
from itertools import pairwise

import pytest

from tactum.errors import UserError
from tactum.system.gpio import open_gpio

BUTTON, SWITCH, LED = 17, 27, 22


class FakeRpiGpio:
    """Fake of the RPi.GPIO module. Pins in `grounded` read low, and pins in `busy` raise."""

    BCM, OUT, IN, LOW, PUD_UP = 11, 0, 1, 0, 22

    def __init__(self):
        self.now_s, self.grounded, self.pulls, self.levels, self.busy = 0, set(), {}, {}, set()
        self.warns = True

    def setwarnings(self, value):
        self.warns = value

    def setmode(self, mode):
        assert mode == self.BCM

    def setup(self, pin, direction, pull_up_down=None, initial=None):
        if pin in self.busy:
            raise RuntimeError("GPIO busy")
        if self.warns and pin in (2, 3) and pull_up_down:
            warnings.warn("A physical pull up resistor is fitted on this channel!", stacklevel=1)
        self.pulls[pin] = pull_up_down

    def input(self, pin):
        if pin in self.busy:
            raise RuntimeError("GPIO not allocated")
        return int(self.pulls[pin] == self.PUD_UP and pin not in self.grounded)

    def output(self, pin, level):
        self.levels[pin] = level

    def cleanup(self, pins):
        for pin in pins:
            del self.pulls[pin]

    def replay_levels(self, pin, closed_by_ms, read):
        """For each millisecond of `closed_by_ms` ("1" grounds `pin`), collect the result
        of `read`.
        """
        results = []
        for closed in closed_by_ms:
            self.now_s, self.grounded = self.now_s + 0.001, {pin} if closed == "1" else set()
            results.append(read())
        return results

    def open(self):
        return open_gpio(BUTTON, SWITCH, LED, lambda: self.now_s)


@pytest.fixture
def fake_gpio(monkeypatch):
    monkeypatch.setitem(sys.modules, "RPi.GPIO", fake_gpio := FakeRpiGpio())
    return fake_gpio


def test_teach_button_debounces_and_ignores_spikes_and_stuck_contact(fake_gpio):
    fake_gpio.grounded = {BUTTON}
    press = "101101" + "1" * 200 + "01001" + "0" * 50
    with fake_gpio.open() as gpio:
        assert not any(
            fake_gpio.replay_levels(BUTTON, "1" * 50 + "0" * 50 + "111000", gpio.poll_teach_button)
        )
        assert sum(fake_gpio.replay_levels(BUTTON, press * 3, gpio.poll_teach_button)) == 3
    assert not fake_gpio.pulls


def test_enable_switch_debounces_closing_and_opens_immediately(fake_gpio):
    with fake_gpio.open() as gpio:
        assert not any(
            fake_gpio.replay_levels(SWITCH, "0" * 50 + "1101" * 20, gpio.poll_enable_switch)
        )
        assert fake_gpio.replay_levels(SWITCH, "1" * 30 + "01", gpio.poll_enable_switch)[-3:] == [
            True,
            False,
            False,
        ]
        assert fake_gpio.replay_levels(SWITCH, "1" * 30, gpio.poll_enable_switch)[-1]
        fake_gpio.busy = {SWITCH}
        assert not gpio.poll_enable_switch()


def test_status_led_has_distinct_pattern_per_state(fake_gpio):
    def sample_led_levels(state):
        return fake_gpio.replay_levels(
            None, "0" * 1000, lambda: gpio.update_status_led(state) or fake_gpio.levels.get(LED, 0)
        )

    with fake_gpio.open() as gpio:
        armed, disarmed, fault, holding = map(
            sample_led_levels, ("armed", "disarmed", "fault", "holding")
        )
    assert all(armed)
    assert 0 < sum(disarmed) < sum(holding) < sum(armed)
    assert sum(a != b for a, b in pairwise(fault)) >= 9


def test_open_gpio_needs_driver_only_with_pins(monkeypatch):
    monkeypatch.setitem(sys.modules, "RPi.GPIO", None)
    with open_gpio(None, None, None) as gpio:
        gpio.update_status_led("armed")
        assert (gpio.poll_enable_switch(), gpio.poll_teach_button()) == (True, False)
    with pytest.raises(UserError, match="python3-rpi-lgpio"), open_gpio(None, SWITCH, None):
        pass


@pytest.mark.parametrize(
    ("pins", "message"),
    [((10, None, None), "SPI's"), ((5, 5, None), "shares pin 5"), ((5, 6, None), "GPIO busy")],
)
def test_open_gpio_rejects_invalid_pins_and_releases_claimed_ones(fake_gpio, pins, message):
    fake_gpio.busy = {6}
    with pytest.raises(UserError, match=message), open_gpio(*pins):
        pass
    assert not fake_gpio.pulls


@pytest.mark.filterwarnings("error")
def test_open_gpio_rejects_i2c_pins_only_while_bus_is_enabled(fake_gpio, monkeypatch, tmp_path):
    monkeypatch.setattr("tactum.system.gpio.I2C_DEVICE", bus := tmp_path / "i2c-1")
    with open_gpio(2, 3, None):
        assert set(fake_gpio.pulls) == {2, 3}
    bus.touch()
    with pytest.raises(UserError, match="I2C is using"), open_gpio(None, 3, None):
        pass
