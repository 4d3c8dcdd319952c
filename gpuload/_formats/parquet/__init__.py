"""Where the values of a column of bytes lie in a Parquet file, which pyarrow does not tell."""
