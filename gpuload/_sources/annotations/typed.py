"""Lists whose columns have types: Parquet, and tables in memory."""

from gpuload._formats.tables.arrow import ArrowTable, concatenated, read_parquet
from gpuload._formats.tables.rows import Rows
from gpuload._io.volume import Volume
from gpuload._sources.annotations import roles
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.titled import places_by_title


def parquet_table(name: str, files: list[str], volume: Volume) -> ArrowTable:
    tables = [read_parquet(volume.blob(file))[1] for file in files]
    return ArrowTable(name, concatenated(name, tables))


def read_typed(table: ArrowTable, columns: Columns) -> Rows:
    """Messages count its rows from 0, as its libraries do."""
    if not (table.lines and table.titles):
        raise ValueError(f"{table.name} lists no clips")
    rows = Rows(table.name, table.lines, unit="row", separator=",", table=table)
    if columns.in_order:
        places = roles.places_in_order(columns.in_order, len(table.titles))
    else:
        places = places_by_title(table.titles, table.cells, columns, table.name)
    return roles.fill(rows, table.cells, places, table.titles)
