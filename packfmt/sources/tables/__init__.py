"""Tables: CSV, JSON and Parquet."""
