"""Videos that lie inside Parquet files, read in place."""
