"""Extract numbers, labels and timestamps from deserialized ROS messages."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

# Read by default. A topic of any other type is read only if --topic names it.
MEASUREMENT_TYPES = frozenset(
    [
        f"geometry_msgs/msg/{kind}{stamped}"
        for kind in ("Wrench", "Pose", "Twist", "Transform", "Point", "Vector3")
        for stamped in ("", "Stamped")
    ]
    + [f"std_msgs/msg/Float{bits}{array}" for bits in (32, 64) for array in ("", "MultiArray")]
    + ["sensor_msgs/msg/Imu", "sensor_msgs/msg/JointState", "nav_msgs/msg/Odometry"]
    + [f"geometry_msgs/msg/{kind}WithCovarianceStamped" for kind in ("Pose", "Twist")]
)
_MAX_ARRAY_LENGTH = 64  # a longer array is an image or a scan, not a set of channels
_METADATA_FIELDS = ("header", "layout", "__msgtype__")


def _flatten_numbers(value: Any, path: str) -> Iterator[tuple[str, float]]:
    """Yield (dotted path, number) for each numeric leaf of `value`, skipping long arrays."""
    if isinstance(value, float | int):
        yield path, value
    elif isinstance(value, np.ndarray | list):
        if len(value) <= _MAX_ARRAY_LENGTH:
            items = value.tolist() if isinstance(value, np.ndarray) else value
            for index, item in enumerate(items):
                yield from _flatten_numbers(item, f"{path}.{index}")
    elif hasattr(value, "__msgtype__"):
        for name in _list_data_fields(value.__class__):
            yield from _flatten_numbers(getattr(value, name), f"{path}.{name}")


@cache
def _list_data_fields(message_type: Any) -> list[str]:
    """Return a message type's field names, without metadata, covariances and constants."""
    names = (field.name for field in fields(message_type))
    return [
        name
        for name in names
        if name not in _METADATA_FIELDS and not name.endswith("covariance") and not name.isupper()
    ]


def extract_numbers(message: Any, topic: str) -> dict[str, float]:
    """Return the numeric fields of `message`, keyed by `topic` and the dotted field path.

    A JointState is keyed by joint name, because the joint order may change between messages.
    """
    if message.__msgtype__ != "sensor_msgs/msg/JointState":
        return dict(_flatten_numbers(message, topic))
    return {
        f"{topic}.{joint}.{quantity}": value
        for quantity in ("position", "velocity", "effort")
        for joint, value in zip(message.name, getattr(message, quantity).tolist(), strict=False)
    }


def extract_label(message: Any) -> str | None:
    """Return the string or integer `data` of a message as text, or None if it has neither."""
    data = getattr(message, "data", None)
    return str(data) if isinstance(data, str | int) else None


def get_stamp_ns(message: Any) -> int:
    """Return the sender's `header.stamp` in nanoseconds, or 0 if the message has none."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return 0 if stamp is None else int(stamp.sec) * 10**9 + int(stamp.nanosec)
