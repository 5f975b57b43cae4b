"""Markdown tables, aligned so that they also read well in a terminal."""

TableRow = dict[str, str | int | float]


def format_table(rows: list[TableRow]) -> str:
    """Format `rows` as Markdown. The columns are the rows' keys, in order of first appearance."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[_format_cell(row.get(column, "")) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(columns, *cells, strict=True)]
    lines = [columns, ["-" * width for width in widths], *cells]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _format_cell(value: str | float) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
