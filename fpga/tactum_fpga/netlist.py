"""A check of the synthesized netlist for logic that Yosys is known to drop silently."""

from collections.abc import Mapping
from typing import Any

from tactum.wire.scores import LOG_SUM_TABLE, TERMS_PER_BEAT
from tactum_fpga.families import Family
from tactum_fpga.motion.processor import encode_instruction
from tactum_fpga.motion.program import build_servo_program

LANE_MULTIPLIERS = TERMS_PER_BEAT + 1  # one per term, and one for the square
SERVO_MULTIPLIERS = 2


def find_missing_logic(cells: Mapping[str, Any], family: Family, lanes: int) -> str | None:
    """Describe the first defect in `cells`, from Yosys's JSON netlist, or return None.

    A defect is a wrong number of multipliers for `lanes` lanes, or of set bits in the program ROM
    or the log-sum ROM.
    """
    expected_count = lanes * LANE_MULTIPLIERS + SERVO_MULTIPLIERS
    actual_count = sum(cell["type"] == family.multiplier_cell for cell in cells.values())
    if actual_count != expected_count:
        return f"kept {actual_count} of {expected_count} multipliers"

    program = [
        encode_instruction(instruction) for instruction in build_servo_program().instructions
    ]
    for rom, words in (("processor.program", program), ("log_sum.table", LOG_SUM_TABLE)):
        expected_count = sum(word.bit_count() for word in words)
        actual_count = sum(
            value.count("1")
            for name, cell in cells.items()
            if rom in name and cell["type"] == family.block_ram_cell
            for key, value in cell["parameters"].items()
            if key.startswith(family.contents_prefix)
        )
        if actual_count != expected_count:
            return f"kept {actual_count} of the {expected_count} set bits in {rom}"
    return None
