"""A table's rows, as plain values."""

from fmserve.tables import open_table


def read(source, *arguments, **options):
    table = open_table(source, *arguments, **options)
    return [row for batch in table.batches() for row in batch.records(table.columns)]
