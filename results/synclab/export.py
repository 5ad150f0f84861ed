"""Figures and tables as files for a paper. Users' text stays text in each."""

import math
import numbers
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes

from .perfetto import to_perfetto
from .run import AnyPath

__all__ = ["to_csv", "to_latex", "to_pdf", "to_perfetto"]

LATEX_ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "#$%&_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # after \\, these would be its argument
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "\n": " ",
    }
)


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
    """All as text, with each interval in its median's cell: "1.5 [1.4, 1.7]"."""

    def text(value: Any) -> str:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return format_number(float(value)) if is_number else str(value)

    table = plain_columns(table)
    cells = pd.DataFrame({name: [text(value) for value in table[name]] for name in table})
    for name in table:
        if f"{name}_low" in table and f"{name}_high" in table:
            low, high = cells.pop(f"{name}_low"), cells.pop(f"{name}_high")
            cells[name] += (" [" + low + ", " + high + "]").where(low != high, "")
    return cells


def to_latex(table: pd.DataFrame, path: AnyPath | None = None) -> str:
    """A tabular for the booktabs package."""

    def line(cells: Any) -> str:
        return " & ".join(str(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    cells = text_cells(table)
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(table[c]) else "l" for c in cells)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(cells.columns), r"\midrule"]
    lines += [line(row) for row in cells.itertuples(index=False)]
    text = "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
