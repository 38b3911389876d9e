"""The service's own record, as date-partitioned Parquet."""
