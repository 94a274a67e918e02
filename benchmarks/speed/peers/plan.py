"""Usage: TARGETS V A J. Print the duration and phases of the time-optimal move from rest."""

import sys

import ruckig

targets = list(map(float, sys.argv[1].split(",")))
axis_count = len(targets)
request, trajectory = ruckig.InputParameter(axis_count), ruckig.Trajectory(axis_count)
request.target_position = targets
limits = ([float(argument)] * axis_count for argument in sys.argv[2:])
request.max_velocity, request.max_acceleration, request.max_jerk = limits
ruckig.Ruckig(axis_count).calculate(request, trajectory)
print(trajectory.duration, *(profile.t for profile in trajectory.profiles[0]))
