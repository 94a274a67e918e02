"""Builder of rig files that differ only in their board, axes and pins."""

AXIS = """
[axes.{name}]
unit = "mm"
driver = "{driver}"
counts_per_unit = 200
max_speed = 60
max_acceleration = 600
max_jerk = 12000
"""


def write_rig(directory, axes, extra="", board="icebreaker", drivers=()):
    """Write rig.toml with an axis per letter of `axes`, append `extra`, and return its path.

    Keys at the start of `extra` belong to the last axis's table.
    """
    text = f'board = "{board}"\n'
    for name, driver in zip(axes, drivers or ["pwm_dir"] * len(axes), strict=True):
        text += AXIS.format(name=name, driver=driver)
        text += "" if driver == "step_dir" else "servo = { kp = 1.2 }\n"
    path = directory / "rig.toml"
    path.write_text(text + extra + "\n")
    return path
