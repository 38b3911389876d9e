"""The Parquet archive: the journal that feeds it, writing, reading and erasure."""
