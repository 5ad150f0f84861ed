"""Tables in LaTeX that fit a page: a wide one is cut into parts, and a long one runs on."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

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
        "µ": r"$\mu$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)
PREAMBLE = r"\usepackage{booktabs,graphicx,longtable}"

# Widths are in ems, guessed from the number of letters.
LETTER = 0.52
GAP = 0.8  # between two columns
COLUMN = 24  # of a paper with two, at 10 points
PAGE = 50  # 6.5 inches at 9 points
MOST_LETTERS = 32  # in one line of a cell
MOST_LINES = 40  # of a table that stays on one page
SIZES = [r"\small", r"\footnotesize", r"\scriptsize", r"\tiny"]


def escape(text: str) -> str:
    return text.translate(LATEX_ESCAPES)


@dataclass
class Column:
    heading: str  # which may end in a unit, as "Step (ms)" does
    cells: list[str]
    is_numeric: bool

    def letters(self, wraps: bool = True) -> int:
        name, unit = self.name_and_unit()
        longest = max(map(len, [*self.cells, unit, *(name.split() if wraps else [name])]))
        return min(longest, MOST_LETTERS)

    def name_and_unit(self) -> tuple[str, str]:
        name, bracket, unit = self.heading.partition(" (")
        return name, bracket.strip() + unit

    def cell(self, text: str) -> str:
        if len(text) <= MOST_LETTERS:
            return escape(text)
        words = (textwrap.wrap(word, MOST_LETTERS // 2) for word in text.split())
        text = " ".join(r"\allowbreak{}".join(map(escape, pieces)) for pieces in words)
        return rf"\parbox[t]{{{MOST_LETTERS * LETTER:.1f}em}}{{\raggedright {text}\strut}}"


def width_of(columns: list[Column], wraps: bool = True) -> float:
    return sum(column.letters(wraps) * LETTER + GAP for column in columns)


def line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def head_of(columns: list[Column]) -> list[str]:
    """Each unit stands under its heading, which has several lines where room is short."""
    wraps = width_of(columns, wraps=False) > 1.25 * COLUMN
    names, units = zip(*(column.name_and_unit() for column in columns), strict=True)
    upwards = [
        textwrap.wrap(name, max(1, column.letters(wraps)))[::-1]
        for name, column in zip(names, columns, strict=True)
    ]
    rows = [*list(zip_longest(*upwards, fillvalue=""))[::-1], *[units] * any(units)]
    return [r"\toprule", *(line(map(escape, row)) for row in rows), r"\midrule"]


def one_table(columns: list[Column], is_long: bool) -> list[str]:
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    body = map(line, zip(*(map(column.cell, column.cells) for column in columns), strict=True))
    tight = rf"\setlength{{\tabcolsep}}{{{GAP / 2}em}}"
    if is_long:  # it cannot be scaled, so it takes the largest type that fits
        fits = rf"\ifdim\linewidth<{width_of(columns):.1f}em"
        return [
            r"\begingroup" + "".join(rf"{fits}{size}\fi" for size in SIZES) + tight,
            rf"\begin{{longtable}}{{{alignment}}}",
            *head_of(columns),
            r"\endhead",
            r"\bottomrule",
            r"\endfoot",
            *body,
            r"\end{longtable}",
            r"\endgroup",
        ]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", *head_of(columns), *body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if width_of(columns, wraps=False) + (1.2 - GAP) * len(columns) > COLUMN:  # with the usual gaps
        shrink = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{"
        lines[0], lines[-1] = shrink + tight + lines[0], lines[-1] + "}"
    return lines


def parts_of(columns: list[Column], keys: int) -> list[list[Column]]:
    """Each at most a page wide, and led by the first `keys` columns, which say what a row is."""
    while width_of(columns[:keys]) > 0.62 * PAGE:  # leave room for the widest cell
        keys -= 1
    parts = [columns[:keys]]
    for column in columns[keys:]:
        if width_of([*parts[-1], column]) > PAGE:
            parts.append(columns[:keys])
        parts[-1].append(column)
    return parts


def tables(columns: list[Column], keys: int) -> str:
    parts = parts_of(columns, keys)
    rows = zip(*(column.cells for column in columns), strict=True)
    lines = sum(max(1, -(-max(map(len, row)) // MOST_LETTERS)) for row in rows)
    texts = ("\n".join(one_table(part, lines > MOST_LINES)) for part in parts if part)
    return "\n\n\\medskip\n".join(texts) + "\n"
