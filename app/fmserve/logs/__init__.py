"""The one reader of tables: CSV and its kin, JSON Lines, Parquet and libsvm, gzipped too. Needs the `train` extra.

table = open_table(path)
for batch in table.batches():
    batch.texts("ad"), batch.json_rows(table.columns), batch.place(0)
"""

from fmserve.logs.batch import Batch
from fmserve.logs.formats import open_table
from fmserve.logs.table import Table

__all__ = ["Batch", "Table", "open_table"]
