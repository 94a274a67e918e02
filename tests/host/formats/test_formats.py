import csv
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tactum import UserError
from tactum.cli import main
from tactum.recording import ReadingOptions, read_channel_names, read_recording
from tactum.sensors.replay import open_sensor
from tactum_host.datasets import find_recordings
from tests.support.bags import write_bag

WRENCH = ["fx", "fy", "fz", "tx", "ty", "tz"]


@pytest.fixture
def convert(capsys):
    def run_convert(*arguments):
        assert main(["convert", *map(str, arguments)]) == 0
        rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
        return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}

    return run_convert


def stack_columns(columns, names):
    return np.column_stack([columns[name] for name in names])


@pytest.mark.parametrize(
    ("titles", "names"),
    [
        ("Force X,Force Y,Force Z,Torque X,Torque Y,Torque Z", WRENCH),
        ("Fx_N,Fy_N,Fz_N,Mx_Nm,My_Nm,Mz_Nm", WRENCH),
        ("X Force,Y Force,Z Force,Mx,My,Mz", WRENCH),
        ("forceZ,forceY,forceX", ["fz", "fy", "fx"]),
        ("accX,accY,accZ,gyro_x,gyro_y,gyro_z", ["ax", "ay", "az", "wx", "wy", "wz"]),
        ("q.w,q.x,q.y,q.z", ["qw", "qx", "qy", "qz"]),
        ("LEFTX (m),LEFTY (m),LEFTZ (m)", ["x", "y", "z"]),  # not "lef" and "tx"
        ("ax,ay,az,mx,my,mz", None),  # a magnetometer
        ("ref_x,ref_y,ref_z,refx,refy,refz", None),
        ("fx,fy,fz,raw_fx,raw_fy,raw_fz", None),
        ("force_x,force_y", None),
        ("angular_acc_x,angular_acc_y,angular_acc_z", None),
        ("accel.linear.x,accel.linear.y,accel.linear.z", None),
    ],
)
def test_dialect_translates_column_titles(tmp_path, titles, names):
    path, names = tmp_path / "log.csv", names or titles.split(",")
    path.write_text(f"t,{titles}\n0,{','.join(map(str, range(len(names))))}\n")
    assert list(read_channel_names(path)) == names
    original_title = titles.split(",")[1].removesuffix(" (m)")
    assert read_recording(path, [original_title]).samples.tolist() == [[1]]


def test_dialect_never_combines_force_and_torque_of_different_sensors(tmp_path):
    titles = [f"wrist_{name}" for name in WRENCH] + [f"table_{name}" for name in WRENCH[:3]]
    path = tmp_path / "two.csv"
    path.write_text(f"t,{','.join(titles)}\n0,1,2,3,4,5,6,7,8,9\n")
    assert list(read_channel_names(path)) == titles
    with pytest.raises(UserError, match=r"2 sensors measure 'fx': wrist, table.*--sensor"):
        read_recording(path, ["fx"])
    table_options = ReadingOptions(sensors=("Table",))
    assert read_recording(path, ["fx"], options=table_options).samples.tolist() == [[7]]
    with pytest.raises(UserError, match="no channel 'tx'"):
        read_recording(path, WRENCH, options=table_options)
    with pytest.raises(UserError, match="Did you mean 'wrist'"):
        read_recording(path, options=ReadingOptions(sensors=("wirst",)))


def test_convert_outputs_wrench_in_si_and_keeps_other_units(tmp_path, convert):
    path = tmp_path / "log.csv"
    path.write_text("x (mm);Time (ms);Fz (kN);y (m)\n1,5;500;0,25;2\n2,5;520;1,5;3\n")
    columns = {name: values.tolist() for name, values in convert(path).items()}
    assert columns == {"t": [0, 0.02], "fz": [250, 1500], "x [mm]": [1.5, 2.5], "y": [2, 3]}
    assert list(convert(path, "--units", "--channels", "y,fz")) == ["t", "y [m]", "fz [N]"]
    assert main(["convert", str(path), "-o", str(path)]) == 2


def test_read_recording_loads_no_plugin_for_plain_csv(tmp_path):
    (tmp_path / "plain.csv").write_text("t,fx,label\n0,1,a\n")
    script = (
        "import sys; from tactum.recording import read_recording; read_recording(sys.argv[1]);"
        "assert not {'tactum_host', 'rosbags'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "plain.csv"], check=True)


@pytest.mark.parametrize("kind", ["ros1", "db3", "mcap", "lone mcap"])
def test_bag_reader_resamples_topics_to_wrench_times(tmp_path, kind, caplog):
    recording = read_recording(write_bag(tmp_path / "trial", kind))
    columns = dict(zip(recording.channels, recording.samples.T, strict=True))
    times_ms = np.arange(400) * 10
    assert set(columns) == {
        *WRENCH,
        *("x", "y", "z", "qx", "qy", "qz", "qw"),
        *("joint_states.hip.position", "joint_states.knee.position"),
    }
    np.testing.assert_array_equal(recording.times_s, times_ms / 1000)
    np.testing.assert_array_equal(stack_columns(columns, WRENCH)[7], [0.07, np.sin(70), 0, 4, 5, 6])
    np.testing.assert_array_equal(columns["x"], np.maximum((times_ms - 5) // 100, 0) * 100 + 5)
    np.testing.assert_array_equal(columns["joint_states.knee.position"], -(times_ms // 4 * 4))
    assert recording.units[recording.channels.index("tx")] == "N*m"
    assert recording.labels.tolist() == [""] * 5 + ["a"] * 195 + ["b"] * 200
    assert "left out /chatter" in caplog.text
    assert len(find_recordings([tmp_path])) == 1


def test_bag_reader_fills_silent_topic_with_nan(tmp_path, caplog):
    recording = read_recording(write_bag(tmp_path / "trial", "ros1", pose_s=(1, 2)), ["fx", "x"])
    assert np.isfinite(recording.samples[:, 0]).sum() == 400
    finite_times_s = recording.times_s[np.isfinite(recording.samples[:, 1])]
    assert (finite_times_s[0], finite_times_s[-1]) == (0.86, 2.9)
    assert "x are nan" in caplog.text


def test_bag_reader_applies_sensor_topic_and_stamp_options(tmp_path):
    path = write_bag(tmp_path / "trial", "mcap", ["/left/wrench", "/right/wrench"])

    def read_fz(**options):
        return read_recording(path, ["fz"], options=ReadingOptions(**options))

    assert set(read_fz(sensors=("right",)).samples[:, 0]) == {1}
    left = read_fz(topics=("left/wrench",), label_topic="chatter", names={"t": "header.stamp"})
    assert (set(left.samples[:, 0]), set(left.labels), left.times_s[1]) == ({0}, {"hello"}, 0.02)
    for options, message in [
        ({}, "2 sensors measure 'fz': left, right"),
        ({"topics": ("/lft/wrench",)}, "Did you mean '/left/wrench'"),
        ({"topics": ("/chatter",)}, "found no measurements"),
        ({"sensors": ("left",), "label_topic": "/pose"}, "not labels"),
    ]:
        with pytest.raises(UserError, match=message):
            read_fz(**options)


@pytest.mark.parametrize("kind", ["ros1", "lone mcap"])
def test_bag_reader_rejects_truncated_bag(tmp_path, kind):
    path = write_bag(tmp_path / "trial", kind)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(UserError, match="cannot read this as a bag"):
        read_recording(path)


def test_reading_options_apply_to_every_command(tmp_path, capsys):
    bag = write_bag(tmp_path / "trial", "db3", ["/left/wrench", "/right/wrench"])
    library, reading_flags = str(tmp_path / "g.tactum"), ["--sensor", "left", "--map", "ramp=fx"]
    training_flags = ["--channels", "ramp", "--method", "gmm", "--gaussians", "1"]
    assert main(["train", str(tmp_path), "-o", library, *training_flags, *reading_flags]) == 0
    capsys.readouterr()
    assert main(["evaluate", library, str(bag), "--json", *reading_flags]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.9
    assert main(["recognize", library, str(bag), *reading_flags]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 401
    rig = SimpleNamespace(resolve_path=tmp_path.joinpath)
    sensor = open_sensor({"file": "trial", "sensor": "left", "map": {"ramp": "fx"}}, rig, ["ramp"])
    last = sensor.read(2.5)[-1]
    assert (last.values.tolist(), last.label) == ([2.5], "b")


def test_convert_of_real_bag_matches_rostopic_dump(real_data, convert):
    bag = convert(real_data / "raw_logs" / "ros1_wrench.bag")
    dump = convert(real_data / "raw_logs" / "rostopic_p_wrench.csv")
    assert list(bag) == list(dump) == ["t", *WRENCH]
    assert (len(bag["t"]), len(dump["t"])) == (2946, 300)
    np.testing.assert_array_equal(bag["t"][:300], dump["t"])
    np.testing.assert_allclose(
        stack_columns(bag, WRENCH)[:300], stack_columns(dump, WRENCH), rtol=1e-11
    )
    stamped = [
        convert(real_data / "raw_logs" / name, "--map", "t=header.stamp")["t"][:300]
        for name in ("ros1_wrench.bag", "rostopic_p_wrench.csv")
    ]
    np.testing.assert_array_equal(*stamped)
    assert not np.array_equal(stamped[0], dump["t"])


@pytest.mark.parametrize(
    ("name", "flags", "separator", "tick_s", "column_indices"),
    [
        ("orocos_jr3_peg.dat", [], None, 1, {"x": 1, "fx": 8, "tz": 13}),
        ("phyphox_linear_acceleration.csv", [], ",", 1, {"ax": 1, "az": 3}),
        ("ur_rtde_record.csv", [], None, 1, {"x": 55, "rz": 60, "vx": 61, "fx": 67, "tz": 72}),
        ("semicolon_two_sensors.csv", [], ";", 1e-3, {"objectright_x": 1, "objectleft_fx": 19}),
        ("semicolon_two_sensors.csv", ["--sensor", "left"], ";", 1e-3, {"x": 7, "tz": 24}),
    ],
)
def test_convert_reads_real_logs(
    real_data, convert, name, flags, separator, tick_s, column_indices
):
    path = real_data / "raw_logs" / name
    columns, raw = convert(path, *flags), np.loadtxt(path, delimiter=separator, skiprows=1)
    assert len(columns) == raw.shape[1]
    np.testing.assert_allclose(columns["t"], (raw[:, 0] - raw[0, 0]) * tick_s, atol=1e-9)
    np.testing.assert_array_equal(
        stack_columns(columns, column_indices), raw[:, list(column_indices.values())]
    )
