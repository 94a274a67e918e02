"""The simulator: the compiled gateware, with motor physics connected to its pins."""
