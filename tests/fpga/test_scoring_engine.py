# amaranth: UnusedElaboratable=no
import numpy as np
import pytest
from amaranth.sim import Simulator

from tactum.recognition.scorer import Scorer
from tactum_fpga.scoring.engine import LikelihoodEngine, count_drain_cycles
from tests.support.scoring_cases import (
    compute_reference_scores,
    make_extreme_library,
    make_random_library,
    make_test_codes,
)


class EngineBench:
    """Drives the engine's ports as the link does."""

    def __init__(self, ctx, engine):
        self.ctx, self.engine = ctx, engine

    async def pulse_port(self, port, data=0, address=0):
        self.ctx.set(self.engine.address, address)
        self.ctx.set(self.engine.data, int(data))
        self.ctx.set(getattr(self.engine, port), 1)
        await self.ctx.tick()
        self.ctx.set(getattr(self.engine, port), 0)
        self.ctx.set(self.engine.data, 0xDEADBEEF)

    async def count_busy_cycles(self, limit=5000):
        for cycles in range(limit):
            if not self.ctx.get(self.engine.busy):
                return cycles
            await self.ctx.tick()
        pytest.fail(f"the engine is still busy after {limit} cycles")

    async def load_library(self, library):
        for address, word in enumerate(library.image):
            await self.pulse_port("write_library", word, address)
        await self.pulse_port("write_shape", library.shape_word)

    async def verify_library(self, checksum):
        await self.pulse_port("verify", checksum)
        await self.count_busy_cycles()
        return self.valid

    @property
    def valid(self):
        return self.ctx.get(self.engine.library_valid)

    async def write_features(self, library, codes):
        for address, word in enumerate(np.frombuffer(library.pack_features(codes), ">u4")):
            await self.pulse_port("write_feature", word, address)

    async def read_scores(self):
        scores = []
        for state in range(self.ctx.get(self.engine.state_count)):
            self.ctx.set(self.engine.score_address, state)
            await self.ctx.tick()
            scores.append(self.ctx.get(self.engine.score))
        return scores

    async def score_codes(self, library, codes):
        await self.write_features(library, codes)
        await self.pulse_port("start")
        self.cycles = await self.count_busy_cycles()
        return await self.read_scores()


def simulate_engine(run_scenario, lanes, library_words=2048):
    engine = LikelihoodEngine(library_words, spram=False, lanes=lanes)

    async def run_testbench(ctx):
        await run_scenario(EngineBench(ctx, engine))

    simulator = Simulator(engine)
    simulator.add_clock(1e-6)
    simulator.add_testbench(run_testbench)
    simulator.run()


@pytest.fixture(params=[1, 2], ids="{} lanes".format)
def lanes(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def library(rng):
    return make_random_library(rng, 5, [2, 3])


@pytest.fixture
def codes(rng):
    return make_test_codes(rng, 5)[1]


@pytest.mark.parametrize("make_library", [make_random_library, make_extreme_library])
def test_engine_matches_cpu_across_library_reloads(make_library, rng, lanes):
    shapes = [(32, [1, 2]), (1, [5, 1, 4]), (4, [1] * 32), (3, [20]), (7, [3, 1, 4]), (16, [2, 2])]
    shapes += [(5, [1]), (5, [1, 2, 2, 1]), (6, [1, 1, 3])]

    async def run_scenario(bench):
        for features, sizes in shapes:
            library = make_library(rng, features, sizes)
            await bench.load_library(library)
            for codes in make_test_codes(rng, features):
                scores = await bench.score_codes(library, codes)
                assert scores == compute_reference_scores(library, codes)
                values = library.center + codes / library.codes_per_unit
                assert scores == Scorer(library).score(values).tolist()
                assert bench.cycles == library.shape.count_read_cycles(lanes) + count_drain_cycles(
                    lanes
                )
            assert 4 * bench.ctx.get(bench.engine.feature_words) == len(
                library.pack_features(codes)
            )

    simulate_engine(run_scenario, lanes)


@pytest.mark.parametrize(("lanes", "cycles"), [(1, 10), (2, 5)])
def test_engine_meets_cycle_budget_for_six_features(rng, lanes, cycles):
    library, codes = make_random_library(rng, 6, [8] * 8), make_test_codes(rng, 6)[1]

    async def run_scenario(bench):
        await bench.load_library(library)
        assert await bench.score_codes(library, codes) == compute_reference_scores(library, codes)
        assert bench.cycles + 2 <= cycles * 64  # with the start pulse and the read

    simulate_engine(run_scenario, lanes)


def test_verify_detects_changed_bit(library, lanes):
    async def run_scenario(bench):
        assert not bench.valid
        await bench.load_library(library)
        assert not await bench.verify_library(library.checksum ^ 1 << 31)
        assert await bench.verify_library(library.checksum)
        assert not await bench.verify_library(library.checksum ^ 1)
        last = len(library.image) - 1
        for port, address, word, bit in [
            ("write_library", 0, library.image[0], 0),
            ("write_library", last, library.image[last], 31),
            ("write_shape", 0, library.shape_word, 16),
            ("write_shape", 0, library.shape_word, 24),
        ]:
            await bench.pulse_port(port, int(word) ^ 1 << bit, address)
            assert not bench.valid
            assert not await bench.verify_library(library.checksum)
            await bench.pulse_port(port, word, address)
            assert await bench.verify_library(library.checksum)

    simulate_engine(run_scenario, lanes)


def test_verify_is_aborted_by_library_write(library, lanes):
    async def run_scenario(bench):
        await bench.load_library(library)
        await bench.pulse_port("verify", library.checksum)
        await bench.ctx.tick().repeat(4 * len(library.image) + count_drain_cycles(lanes) - 1)
        await bench.pulse_port("write_library", 0, 0)
        await bench.ctx.tick().repeat(50)
        assert not bench.valid
        assert await bench.count_busy_cycles() == 0

    simulate_engine(run_scenario, lanes)


def test_engine_handles_start_or_verify_during_job(library, codes, lanes):
    async def run_scenario(bench):
        await bench.load_library(library)
        await bench.write_features(library, codes)
        for delay in (1, 2, 6, 7, 13, 19, 20, 21, 31, 45):
            await bench.pulse_port("start")
            await bench.ctx.tick().repeat(delay)
            await bench.pulse_port("start")
            await bench.count_busy_cycles()
            assert await bench.read_scores() == compute_reference_scores(library, codes)
        for first, second in [("start", "verify"), ("verify", "verify"), ("verify", "start")]:
            await bench.pulse_port(first, library.checksum)
            await bench.ctx.tick().repeat(9)
            await bench.pulse_port(second, library.checksum)
            await bench.count_busy_cycles()
            assert bench.valid

    simulate_engine(run_scenario, lanes)


@pytest.mark.parametrize("library_words", [70, 128])
def test_engine_ignores_writes_beyond_its_memories(library_words, library, codes, lanes):
    async def run_scenario(bench):
        await bench.load_library(library)
        await bench.write_features(library, codes)
        for address in (library_words, 128, 129, 32768, 65535):
            await bench.pulse_port("write_library", 0x12345678, address)
        for address in (16, 17, 29, 30, 31, 32, 32768, 65535):
            await bench.pulse_port("write_feature", 0x12345678, address)
        assert await bench.verify_library(library.checksum)
        await bench.pulse_port("start")
        await bench.count_busy_cycles()
        assert await bench.read_scores() == compute_reference_scores(library, codes)

    simulate_engine(run_scenario, lanes, library_words)


def test_engine_terminates_on_random_memory_and_recovers_on_reload(rng, library, codes, lanes):
    async def run_scenario(bench):
        for address in range(128):
            await bench.pulse_port("write_library", rng.integers(2**32), address)
        for shape_word in (0, 0x1F1F0003, 0xFFE00100):
            await bench.pulse_port("write_shape", shape_word)
            await bench.pulse_port("start")
            cycles = await bench.count_busy_cycles() - count_drain_cycles(lanes)
            beats = shape_word % 0x8000 + 1
            assert cycles == beats if lanes == 1 else 0 < cycles <= 4 * beats
        await bench.load_library(library)
        assert await bench.score_codes(library, codes) == compute_reference_scores(library, codes)

    simulate_engine(run_scenario, lanes, 128)


@pytest.mark.parametrize(("words", "spram"), [(0, False), (101, False), (65536, True)])
def test_engine_rejects_invalid_library_words(words, spram):
    with pytest.raises(ValueError, match=f"library_words must be even.*got {words}"):
        LikelihoodEngine(words, spram)


@pytest.mark.parametrize(("lanes", "spram"), [(0, False), (3, False), (2, True)])
def test_engine_rejects_invalid_lane_count(lanes, spram):
    with pytest.raises(ValueError, match=f"lanes must be from 1.*got {lanes}"):
        LikelihoodEngine(1024, spram, lanes)
