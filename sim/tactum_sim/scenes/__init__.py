"""Simulated tasks, with the contact forces that a wrist sensor would measure."""

from tactum_sim.scenes.peg_training import demonstrate

__all__ = ["demonstrate"]
