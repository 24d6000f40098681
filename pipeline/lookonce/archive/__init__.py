"""A job's events as Parquet: the parts that `--output` writes, and `export`."""
