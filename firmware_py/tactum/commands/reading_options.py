"""Options shared by all commands that read recordings."""

import argparse
from pathlib import Path

from tactum.errors import UserError
from tactum.recording.options import ReadingOptions, parse_comma_list


def add_reading_arguments(parser: argparse.ArgumentParser, *, labels: bool = True) -> None:
    """Add the options for reading recordings, with the label options only if `labels` is set."""
    add = parser.add_argument_group("reading recordings").add_argument
    for flag, metavar, help_text in (
        ("--map", "NAME=COLUMN", "read COLUMN as NAME, such as fz=load,t=clock,label=phase"),
        ("--sensor", "NAME", "select among sensors of one kind, by part of the name"),
        ("--topic", "TOPIC", "the topics of a bag to read (default: all of known types)"),
    ):
        add(
            flag,
            type=parse_comma_list,
            action="extend",
            default=[],
            metavar=metavar,
            help=help_text,
        )
    add("--time-unit", metavar="UNIT", help="unit of a time column that has none: s, ms, us or ns")
    add("--sample-rate", type=float, metavar="HZ", help="space rows evenly; needs no time column")
    if labels:
        add("--labels", type=Path, metavar="FILE", help="take labels from a start,end,label file")
        add("--label-topic", metavar="TOPIC", help="take labels from this topic of a bag")
    else:
        parser.set_defaults(labels=None, label_topic=None)


def parse_reading_options(arguments: argparse.Namespace) -> ReadingOptions:
    """Return the command-line options for reading a recording: columns, timing, topics, labels.

    Raises `UserError` if a --map item is not NAME=COLUMN, or repeats a name.
    """
    names: dict[str, str] = {}
    for pair in arguments.map:
        name, _, column = map(str.strip, pair.partition("="))
        if not name or not column or name in names:
            raise UserError(
                f"--map has {pair!r}.", hint="Write NAME=COLUMN, and give each name once."
            )
        names[name] = column
    return ReadingOptions(
        names=names,
        sensors=tuple(arguments.sensor),
        time_unit=arguments.time_unit,
        sample_rate_hz=arguments.sample_rate,
        topics=tuple(arguments.topic),
        label_topic=arguments.label_topic,
        label_file=arguments.labels,
    )
