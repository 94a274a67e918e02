"""Tests of the blocks that refill the core's segment queues."""

import numpy as np

from tactum.motion.feeder import SegmentFeeder
from tactum.motion.path import Limits, Path
from tactum.wire.registers import SEGMENT_START, SEGMENT_WORDS


def test_feeder_sends_each_segment_once_with_deadline_before_its_start():
    stationary_path = Path.at_rest(0, [0])
    path = stationary_path.move_to(5, [9000], Limits([40.0], 0.5, 0.02))
    feeder, sent_ticks = SegmentFeeder(stationary_path, [0], horizon_ticks=60), []
    while not sent_ticks or sent_ticks[-1] < path.end_tick:
        now_tick = sent_ticks[-1] if sent_ticks else 0
        blocks, deadline_tick = feeder.prepare_blocks(path, now_tick, now_tick)
        feeder.commit_blocks()
        first_words = np.frombuffer(blocks, ">u4")[1::SEGMENT_WORDS].tolist()
        starts = [SEGMENT_START.unpack(word) for word in first_words]
        assert now_tick < deadline_tick <= starts[0]
        sent_ticks += starts
    assert sent_ticks == path.segments(0)[0].tolist()
