"""Motion over a link that corrupts, truncates, repeats and drops frames."""

import random
from collections import Counter, deque

from tactum.link.transport import LinkError
from tactum.wire.frames import State
from tests.support.rig_bench import (
    Bench,
    PathChecker,
    make_compiled_board,
    make_rig,
    make_servo_axis,
    make_stepper_axis,
)

FAULT_KINDS = ("corrupted", "cut", "repeated", "dropped")


class FaultyPort:
    """A port that injects faults with `fault_probability` per transfer, counted in `tally`."""

    def __init__(self, board, rng, tally):
        self._board, self._rng, self._tally = board, rng, tally
        self._requests = deque(maxlen=20)
        self.now_s, self.sleep = board.now_s, board.sleep
        self.fault_probability = 0.0

    def transfer(self, data):
        rng, send = self._rng, self._board.transfer
        if any(data):
            self._requests.append(data)
        if rng.random() >= self.fault_probability:
            return send(data)
        kind = rng.choice(FAULT_KINDS)
        self._tally[kind] += 1
        if kind == "corrupted":  # a poll sends only zeros, so corrupt its reply
            return send(self._corrupt_frame(data)) if any(data) else self._corrupt_frame(send(data))
        if kind == "cut":
            return send(data[: rng.randrange(1, len(data))]).ljust(len(data), b"\xff")
        if kind == "repeated":
            send(rng.choice(self._requests))
            return send(data)
        self.sleep(8 * len(data) / self._board.spi_hz)
        return b"\xff" * len(data)

    def _corrupt_frame(self, data):
        """Return `data` with a flipped bit, an error burst or a one-bit slip."""
        rng, value, bit_count = self._rng, int.from_bytes(data), 8 * len(data)
        bit_index = rng.randrange(bit_count - 1)
        low_mask = (1 << bit_index + 1) - 1
        corrupted = rng.choice(
            [
                value ^ 1 << bit_index,
                value ^ rng.getrandbits(rng.randint(2, 64)) << bit_index
                | 1 << bit_index,  # a burst
                value & ~low_mask | (value & low_mask) >> 1,  # an extra clock edge
            ]
        )
        corrupted &= (1 << bit_count) - 1
        return (corrupted if corrupted != value else value ^ 1 << bit_index).to_bytes(len(data))


def run_with_link_faults(fault_count, seed):
    """Make random moves until `fault_count` link faults are injected; return the event counts.

    An assertion fails if a set-point ever differs from the committed path.
    """
    rng, tally = random.Random(seed), Counter()
    rig = make_rig(make_servo_axis(), make_stepper_axis())
    board = make_compiled_board(rig)
    port = FaultyPort(board, rng, tally)
    bench = Bench(rig, board, port).arm_axes().home_axes()
    machine, witness = bench.machine, PathChecker(bench)

    machine.move_to({0: 20, 1: -20})
    bench.run_for(0.03)
    board.sleep(0.06)  # one outage during a move, since random faults seldom expire the watchdog

    while sum(tally[kind] for kind in FAULT_KINDS) < fault_count:
        port.fault_probability = 0.98 if rng.random() < 0.04 else rng.choice([0.2, 0.4, 0.6])
        machine.move_to({axis: rng.uniform(-20, 20) for axis in range(2)})
        try:
            bench.run_for(rng.uniform(0.004, 0.06 if port.fault_probability < 0.9 else 0.2))
        except LinkError:
            tally["links given up"] += 1
            port.fault_probability = 0
            bench.core.connect()
            bench.tick()
        if not machine.is_running:
            port.fault_probability = 0
            faults = bench.wait_for_fault()
            assert faults <= {"watchdog", "underrun"}, faults
            tally.update(f"stopped by {fault}" for fault in faults)
            bench.run_for(0.008)
            assert machine.readings[1].position == bench.get_true_position_mm(1)
            bench.reset_faults()
            if not machine.reply.state & State.CONFIGURED:
                machine.configure_core()
            bench.arm_axes()
    tally["set-points checked"] = witness.check_count
    return tally
