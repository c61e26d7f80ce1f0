"""A table's rows, as plain values."""

from fmserve.tables import open_table


def read(source, *arguments, **options):
    table = open_table(source, *arguments, **options)
    rows = []
    for batch in table.batches():
        columns = [batch.column(name).to_pylist() for name in table.columns]
        rows += [dict(zip(table.columns, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return rows
