"""Raw logs to prepared Parquet, and prepared Parquet to batches."""
