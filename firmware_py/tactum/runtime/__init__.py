"""Sessions and their loops: the control tick, requests, scheduling and fault recovery."""
