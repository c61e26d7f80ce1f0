"""The one reader of tables: CSV and its kin, JSON Lines, Parquet, libsvm and data frames. Needs the `train` extra.

table = open_table(source)
for batch in table.batches():
    batch.texts("ad"), batch.records(table.columns), batch.place(0)
"""

from fmserve.tables.rows import TableRows
from fmserve.tables.sources import Source, open_table
from fmserve.tables.table import Table

__all__ = ["Source", "Table", "TableRows", "open_table"]
