"""The one table reader: CSV, TSV, gzip, Parquet and xlsx, as people save them."""

from gradledger_analytics.tables.reader import TableSource, load_table, read_table
from gradledger_analytics.tables.table import Table, find_column, name_key

__all__ = ["Table", "TableSource", "find_column", "load_table", "name_key", "read_table"]
