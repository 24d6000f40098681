"""Model files and the network they describe. Only `network` loads torch."""
