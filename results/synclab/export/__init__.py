"""Figures and tables as files for a paper. Users' text stays text in each."""

import math
import numbers
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes

from ..perfetto import to_perfetto
from ..plots.labels import short_name
from ..records import INPUTS
from ..run import AnyPath
from .headings import heading_and_scale
from .latex import LATEX_ESCAPES as LATEX_ESCAPES
from .latex import Column, tables

__all__ = ["to_csv", "to_latex", "to_pdf", "to_perfetto"]


def to_pdf(ax: Axes, path: AnyPath) -> None:
    """The figure of these axes, with TrueType fonts as publishers ask, and no date in it."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        ax.figure.savefig(path, format="pdf", metadata={"CreationDate": None})


def plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=["axes", "rows"], errors="ignore")


def as_cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if is_formula else value


def to_csv(table: pd.DataFrame, path: AnyPath) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    cells = plain_columns(table).apply(lambda column: column.map(as_cell))
    cells.rename(columns=as_cell).to_csv(path, index=False, encoding="utf-8")


def format_number(value: float) -> str:
    """Whole numbers in full, others to four digits."""
    if not math.isfinite(value):
        return "-"
    return f"{value:.0f}" if value == int(value) or abs(value) >= 1000 else f"{value:.4g}"


def text_cells(table: pd.DataFrame) -> pd.DataFrame:
    """All as text under headings with units, and each interval beside its median: "1.5 [1.4, 1.7]".

    `attrs["numeric"]` says which columns hold numbers, and `attrs["keys"]` how many lead up to the
    last that is needed to tell the rows apart.
    """

    def text(value: Any) -> str:
        if pd.api.types.is_bool(value):
            return "yes" if value else "no"
        if isinstance(value, numbers.Real):
            return format_number(float(value))
        return "-" if value is None else str(value)

    table = plain_columns(table).reset_index(drop=True)
    for name in (name for name in INPUTS if name in table):
        stems = table[name].map(
            lambda value: short_name(value) if isinstance(value, str) else value
        )
        table[name] = stems if stems.nunique() == table[name].nunique() else table[name]
    ranged = [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    ends = {f"{name}_{end}" for name in ranged for end in ("low", "high")}
    names = [name for name in table if name not in ends]
    columns = []
    for name in names:
        heading, scale = heading_and_scale(str(name), table[name])
        cells, *interval = (
            (table[key] if scale == 1 else table[key] * scale).map(text).astype(str)
            for key in ([name, f"{name}_low", f"{name}_high"] if name in ranged else [name])
        )
        if interval:
            low, high = interval
            cells += (" [" + low + ", " + high + "]").where(low != high, "")
        columns.append(cells.rename(heading))
    cells = pd.concat(columns, axis=1) if columns else pd.DataFrame()
    cells.attrs["numeric"] = [pd.api.types.is_numeric_dtype(table[name]) for name in names]
    distinct = [len(cells.iloc[:, :count].drop_duplicates()) for count in range(1, len(names) + 1)]
    cells.attrs["keys"] = distinct.index(distinct[-1]) + 1 if names else 0
    return cells


def to_latex(table: pd.DataFrame, path: AnyPath | None = None) -> str:
    """A tabular for the booktabs package, with each column's unit under its heading.

    One that is wider than a column of a paper shrinks to fit, which takes graphicx. One wider than
    a page is cut into parts, each with the columns that name a row. Over 40 lines make a longtable.
    """
    cells = text_cells(table)
    columns = [
        Column(str(heading), list(texts), is_numeric)
        for (heading, texts), is_numeric in zip(cells.items(), cells.attrs["numeric"], strict=True)
    ]
    text = tables(columns, keys=cells.attrs["keys"])
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
