"""The pipeline from a sensor sample to a recognized gesture and its bounded guidance."""
