"""The one reader of tables: CSV and its kin, JSON Lines, Parquet and libsvm, gzipped too. Needs the `train` extra.

table = open_table(path)
for batch in table.batches():
    batch.texts("ad"), batch.records(table.columns), batch.place(0)
"""

from fmserve.tables.formats import open_table
from fmserve.tables.rows import TableRows
from fmserve.tables.table import Table

__all__ = ["Table", "TableRows", "open_table"]
