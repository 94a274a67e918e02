"""Verilog simulation models for the cells of an ECP5 netlist.

Yosys has no behavioral model of the multiplier or the block RAM. These models implement the modes
that the engine uses: an unregistered product, and ports of one to four bits.
"""

import re

from tests.cocotb.harness import ICE40_CELLS

ECP5_MODEL_DIRECTORY = ICE40_CELLS.parents[1] / "ecp5"


def _format_bus(name, bits):
    """Return the one-bit signals `name<bits - 1>` down to `name0`, separated by commas."""
    return ", ".join(f"{name}{bit}" for bit in reversed(range(bits)))


def _format_port_model(side):
    """Return the Verilog behavior of the block RAM's port `side`, "A" or "B"."""
    return f"""
  reg [3:0] out_{side} = 0;
  assign {{{_format_bus(f"DO{side}", 4)}}} = out_{side};
  wire [3:0] in_{side} = {{{_format_bus(f"DI{side}", 4)}}};
  wire [13:0] address_{side} = {{{_format_bus(f"AD{side}", 14)}}} & -DATA_WIDTH_{side};
  always @(posedge CLK{side}) if (CE{side}) begin : port_{side}
    integer n;
    for (n = 0; n < DATA_WIDTH_{side} && n < 4; n = n + 1)
      if (WE{side}) bits[address_{side} + n] <= in_{side}[n];
      else out_{side}[n] <= bits[address_{side} + n];
  end"""


def _format_port_pins(side):
    """Return the Verilog pin declarations of the block RAM's port `side`, "A" or "B"."""
    return (
        f"input CLK{side}, CE{side}, OCE{side}, WE{side}, RST{side}, "
        f"{_format_bus(f'CS{side}', 3)}, {_format_bus(f'AD{side}', 14)}, "
        f"{_format_bus(f'DI{side}', 18)}, output {_format_bus(f'DO{side}', 18)}"
    )


_CONTENTS = [f"INITVAL_{row:02X}" for row in reversed(range(64))]
_MODELS = f"""
module MULT18X18D(input {_format_bus("A", 18)}, {_format_bus("B", 18)}, {_format_bus("C", 18)},
                  SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, output {_format_bus("P", 36)});
  assign {{{_format_bus("P", 36)}}} = $signed({{SIGNEDA & A17, {_format_bus("A", 18)}}})
                             * $signed({{SIGNEDB & B17, {_format_bus("B", 18)}}});
endmodule

module DP16KD({_format_port_pins("A")}, {_format_port_pins("B")});
  parameter DATA_WIDTH_A = 0, DATA_WIDTH_B = 0, REGMODE_A = "", REGMODE_B = "", CLKAMUX = "",
    CLKBMUX = "", WRITEMODE_A = "", WRITEMODE_B = "", CSDECODE_A = "", CSDECODE_B = "", GSR = "",
    RESETMODE = "", ASYNC_RESET_RELEASE = "";
  parameter [319:0] {", ".join(f"{name} = 0" for name in _CONTENTS)};
  reg bits [0:16383];
  reg [20479:0] contents;
  integer i;
  // Twenty bits hold two bytes, each with a ninth bit that narrow ports skip.
  initial begin
    contents = {{{", ".join(_CONTENTS)}}};
    for (i = 0; i < 16384; i = i + 1) bits[i] = contents[i / 16 * 20 + i % 16 + i % 16 / 8];
  end
  {_format_port_model("A")}
  {_format_port_model("B")}
endmodule
"""


def write_ecp5_cells(directory):
    """Write the models of all cells to one Verilog file in `directory`, and return its path."""
    logic = "".join(
        (ECP5_MODEL_DIRECTORY / name).read_text() for name in ("common_sim.vh", "ccu2c_sim.vh")
    )
    # Yosys's netlists never contain this cell, and its model is not Verilog-2005.
    logic = re.sub(r"module TRELLIS_COMB.*?endmodule", "", logic, flags=re.DOTALL)
    path = directory / "cells.v"
    path.write_text("`define NO_INCLUDES\n" + logic + _MODELS)
    return path
