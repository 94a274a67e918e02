"""A writer of ROS bags for tests."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START_NS = 1_700_000_000 * 10**9


def write_bag(path, kind, wrench_topics=("/ft",), pose_s=(0, 4)):
    """Write 4 s of wrenches at 100 Hz, poses at 10 Hz, joints at 250 Hz, and two labels."""
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)

    def make_message(name, *values):
        return store.types[name.replace("/", "/msg/")](*values)

    def make_header(time_ms):
        stamp = make_message(
            "builtin_interfaces/Time", *divmod(2 * time_ms * 10**6 + START_NS, 10**9)
        )
        return make_message("std_msgs/Header", *[0] * (kind == "ros1"), stamp, "base")

    messages = [(0, "/chatter", make_message("std_msgs/String", "hello"))]
    messages += [
        (time_ms, "/label", make_message("std_msgs/String", label))
        for time_ms, label in ((50, "a"), (2000, "b"))
    ]
    for topic_index, topic in enumerate(wrench_topics):
        for time_ms in range(0, 4000, 10):
            force = make_message(
                "geometry_msgs/Vector3", time_ms / 1000, np.sin(time_ms), topic_index
            )
            wrench = make_message(
                "geometry_msgs/Wrench", force, make_message("geometry_msgs/Vector3", 4, 5, 6)
            )
            messages.append(
                (
                    time_ms,
                    topic,
                    make_message("geometry_msgs/WrenchStamped", make_header(time_ms), wrench),
                )
            )
    for time_ms in range(1000 * pose_s[0] + 5, 1000 * pose_s[1], 100):
        point = make_message("geometry_msgs/Point", time_ms, 0, 0)
        pose = make_message(
            "geometry_msgs/Pose", point, make_message("geometry_msgs/Quaternion", 0, 0, 0, 1)
        )
        messages.append(
            (
                time_ms,
                "/pose",
                make_message("geometry_msgs/PoseStamped", make_header(time_ms), pose),
            )
        )
    for time_ms in range(0, 4000, 4):
        order = slice(None, None, 1 if time_ms % 8 else -1)
        names, angles = ["hip", "knee"][order], np.array([time_ms, -time_ms], float)[order].copy()
        joints = make_message(
            "sensor_msgs/JointState", make_header(time_ms), names, angles, *[np.empty(0)] * 2
        )
        messages.append((time_ms, "/joint_states", joints))

    if kind == "ros1":
        writer, serialize = rosbag1.Writer(path := path.with_suffix(".bag")), store.serialize_ros1
    else:
        storage = rosbag2.StoragePlugin.SQLITE3 if kind == "db3" else rosbag2.StoragePlugin.MCAP
        writer = rosbag2.Writer(path, version=9, storage_plugin=storage)
        serialize = store.serialize_cdr
    with writer:
        connections = {}
        for time_ms, topic, message in sorted(messages, key=lambda entry: entry[0]):
            name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            writer.write(connections[topic], START_NS + time_ms * 10**6, serialize(message, name))
    return next(path.glob("*.mcap")) if kind == "lone mcap" else path
