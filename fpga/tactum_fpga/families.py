"""The differences between FPGA families: the PLL, pin attributes and tool options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from amaranth import Instance, Module, Signal
from amaranth.build import Platform
from amaranth.lib import io

PllBuilder = Callable[[Module, Platform, int, Signal, Signal], None]


@dataclass(frozen=True)
class Family:
    """The parameters of one FPGA family.

    Attributes:
        add_pll: Adds the PLL. Takes the module, the platform, the output frequency in hertz, and
            the clock and lock signals to drive.
        has_spram: Whether the library memory is iCE40 UltraPlus SPRAM.
        pin_attributes: Attributes of every pin.
        pull_up: Attributes that enable an input's pull-up.
        synthesis_options: Options for Yosys's synthesis command.
        logic_cell: Name of the logic cell in nextpnr's report.
        multiplier_cell: Yosys's cell type for a multiplier.
        block_ram_cell: Yosys's cell type for a block RAM.
        contents_prefix: Prefix of the parameters that hold a block RAM's initial contents.
        bitstream_suffix: File extension of a bitstream.
        loads_without_flash: Whether openFPGALoader can load the FPGA's SRAM directly.
    """

    add_pll: PllBuilder
    has_spram: bool
    pin_attributes: Mapping[str, object]
    pull_up: Mapping[str, object]
    synthesis_options: str
    logic_cell: str
    multiplier_cell: str
    block_ram_cell: str
    contents_prefix: str
    bitstream_suffix: str
    loads_without_flash: bool


def _add_ice40_pll(
    m: Module, platform: Platform, clock_hz: int, clock: Signal, locked: Signal
) -> None:
    """Add an iCE40 PLL that drives `clock` at `clock_hz` from the board's oscillator."""
    reference_hz = round(platform.default_clk_frequency)
    shift = next(shift for shift in range(1, 7) if 533e6 <= clock_hz << shift <= 1066e6)
    feedback, remainder = divmod(clock_hz << shift, reference_hz)
    if remainder:
        raise ValueError(
            f"the PLL cannot generate {clock_hz} Hz from a {reference_hz} Hz reference"
        )
    m.submodules.pll = Instance(
        "SB_PLL40_PAD",
        p_FEEDBACK_PATH="SIMPLE",
        p_DIVR=0,
        p_DIVF=feedback - 1,
        p_DIVQ=shift,
        p_FILTER_RANGE=1,  # for a reference under 17 MHz
        i_PACKAGEPIN=platform.request(platform.default_clk, dir="-").io,
        i_RESETB=1,
        i_BYPASS=0,
        o_PLLOUTGLOBAL=clock,
        o_LOCK=locked,
    )


def _add_ecp5_pll(
    m: Module, platform: Platform, clock_hz: int, clock: Signal, locked: Signal
) -> None:
    """Add an ECP5 PLL that drives `clock` at `clock_hz` from the board's oscillator."""
    ratio = Fraction(clock_hz, round(platform.default_clk_frequency))
    divider = round(600e6 / clock_hz)  # puts the VCO in the middle of its range
    reference = io.Buffer("i", platform.request(platform.default_clk, dir="-"))
    m.submodules.reference = reference
    m.submodules.pll = Instance(
        "EHXPLLL",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_FEEDBK_PATH="CLKOP",
        p_CLKI_DIV=ratio.denominator,
        p_CLKFB_DIV=ratio.numerator,
        p_CLKOP_ENABLE="ENABLED",
        p_CLKOP_DIV=divider,
        p_CLKOP_CPHASE=divider // 2,
        i_CLKI=reference.i,
        i_CLKFB=clock,
        i_RST=0,
        i_STDBY=0,
        i_ENCLKOP=0,
        o_CLKOP=clock,
        o_LOCK=locked,
    )


_ICE40 = Family(
    add_pll=_add_ice40_pll,
    has_spram=True,
    pin_attributes={"IO_STANDARD": "SB_LVCMOS"},
    pull_up={"PULLUP": 1},
    synthesis_options="-dsp",
    logic_cell="ICESTORM_LC",
    multiplier_cell="SB_MAC16",
    block_ram_cell="SB_RAM40_4K",
    contents_prefix="INIT_",
    bitstream_suffix=".bin",
    loads_without_flash=False,
)
_ECP5 = Family(
    add_pll=_add_ecp5_pll,
    has_spram=False,
    pin_attributes={"IO_TYPE": "LVCMOS33"},
    pull_up={"PULLMODE": "UP"},
    synthesis_options="",
    logic_cell="TRELLIS_COMB",
    multiplier_cell="MULT18X18D",
    block_ram_cell="DP16KD",
    contents_prefix="INITVAL_",
    bitstream_suffix=".bit",
    loads_without_flash=True,
)
FAMILIES = {"ice40": _ICE40, "ecp5": _ECP5}
