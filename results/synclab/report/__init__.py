"""A study's standard figures and tables: one HTML page, and each as a file for a paper."""

import base64
import io
import re
import shlex
import warnings
from collections.abc import Iterable
from functools import partial
from html import escape
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from .. import plots
from ..comparability import SHORT_CUTS, is_misfit, known_values, misfits
from ..errors import ComparisonWarning, ResultError
from ..export import latex, text_cells, to_csv, to_latex, to_pdf
from ..figures import Figure, run_figures, study_figures
from ..plots.style import provenance
from ..statistics import heading_columns, medians, speedups
from ..statistics.held_out import loss_that_all_reach, time_to_loss
from ..statistics.predictions import predictions
from ..study import load_study, measurements, read_manifest
from .answer import TIES, answer, verdicts

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 92rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: white }
h2 { margin-top: 2rem; border-bottom: 1px solid #ccc }
figure { display: inline-block; vertical-align: top; margin: 0 1rem 1rem 0; width: 27rem;
         max-width: 100% }
img { width: 100% }
figcaption { font-size: 13px; color: #444 }
.table { overflow: auto; max-height: 32rem }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 12px 2px 0; text-align: left; border-bottom: 1px solid #e4e4e4 }
th { position: sticky; top: 0; background: white }
td { white-space: nowrap; vertical-align: top }
.number { text-align: right }
.prose { white-space: normal; min-width: 24rem }
.answer { font-size: 19px; max-width: 62rem }
.caution { border-left: 4px solid #D55E00; padding: 0.3rem 0.8rem; background: #fdf1e8 }
pre { background: #f5f5f5; padding: 1rem; overflow: auto }
"""

FIGURES = {
    "train": ["step_s", "compute_s", "exposed_s", "skew_s", "transfer_s", "final_loss"],
    "bench": ["time_s", "algbw_gbs", "busbw_gbs", "skew_s"],
    "library": ["time_s", "skew_s", "transfer_s"],
    "exchange": ["time_s", "skew_s", "counts_s", "dispatch_s", "combine_s", "cross_node_bytes"],
}


def tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes and ' '}{attributes}>{escape(text)}</{name}>"


def html_table(table: pd.DataFrame) -> str:
    cells = text_cells(table)
    classes = [
        "class=number" if is_numeric else "class=prose" * any(len(text) > 40 for text in texts)
        for is_numeric, (_, texts) in zip(cells.attrs["numeric"], cells.items(), strict=True)
    ]
    rows = [
        "".join(tag(name, cell, look) for cell, look in zip(row, classes, strict=True))
        for name, row in [("th", cells.columns), *(("td", row) for row in cells.to_numpy())]
    ]
    return f"<div class=table><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div>"


def pointer_to_explain(rows: pd.DataFrame) -> list[str]:
    """With the last run that could be explained as the example."""
    runs = rows[~is_misfit(rows) & (rows["command"] != "library")]
    files = [file for file in runs["file"] if Path(file).is_file()]
    text = "To see where a run's time goes, and which changes would shorten it:"
    return (
        [tag("p", text), tag("pre", shlex.join(["synclab", "explain", files[-1]]))] if files else []
    )


class Report:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.answers: list[str] = []
        self.body: list[str] = []
        self.document: list[str] = []  # the answers and the tables again, in LaTeX
        self.files: list[Path] = []

    def new_file(self, name: str, suffix: str) -> Path:
        stem = re.sub(r"[^A-Za-z0-9.]+", "-", name)[:120].strip("-")
        path, number = self.out / f"{stem}{suffix}", 1
        while path in self.files:
            number += 1
            path = self.out / f"{stem}-{number}{suffix}"
        self.files.append(path)
        return path

    def add_figures(self, figures: Iterable[Figure]) -> None:
        previous = ""
        for figure in figures:
            if figure.name != previous:
                self.body.append(tag("h2", figure.name.replace("-", " ").capitalize()))
                if figure.left_out:
                    self.body.append(tag("p", f"{figure.left_out} earlier panels are left out."))
            previous = figure.name
            try:
                ax = figure.draw()
            except ResultError as error:
                self.body.append(tag("p", f"Not drawn: {error}", "class=caution"))
                if not figure.is_optional:
                    message = f"{figure.name} is not drawn: {error}"
                    warnings.warn(message, ComparisonWarning, stacklevel=2)
                continue
            pdf = self.new_file(f"{figure.name} {figure.scene}", ".pdf")
            to_pdf(ax, pdf)
            image = io.BytesIO()
            ax.figure.set_layout_engine("none")  # the PDF has settled it
            ax.figure.savefig(image, format="svg", metadata={"Date": None})
            plt.close(ax.figure)
            source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
            self.body.append(
                f'<figure><img alt="{escape(figure.name)}" src="{source}"><figcaption>'
                f'{escape(figure.scene)} <a href="{pdf.name}">PDF</a></figcaption></figure>'
            )

    def add_table(self, name: str, title: str, table: pd.DataFrame) -> None:
        csv, tex = self.new_file(name, ".csv"), self.new_file(name, ".tex")
        to_csv(table, csv)
        # With one repeat there is no interval, and most comparisons are fair.
        plain = {"repeats": 1, "confidence": 0, "differs_in": ""}
        table = table[[key for key in table if key not in plain or any(table[key] != plain[key])]]
        to_latex(table, tex)
        links = f'<p><a href="{csv.name}">CSV</a> <a href="{tex.name}">LaTeX</a></p>'
        self.body += [tag("h2", title), html_table(table), links]
        self.document += [rf"\section*{{{latex.escape(title)}}}", rf"\input{{{tex.name}}}"]

    def add_time_to_loss(self, runs: pd.DataFrame) -> None:
        try:
            loss = loss_that_all_reach(runs)
            title = f"Until the held-out loss is {loss:.3f}, which all runs reach"
            self.add_table("time-to-loss", title, time_to_loss(runs, loss))
        except ResultError as error:
            self.body.append(tag("p", f"No time to a loss: {error}", "class=caution"))

    def add_answer(self, command: str, rows: pd.DataFrame) -> None:
        try:
            sentences, table = answer(rows)
            sentences += [TIES] * any(re.search(r"\btie\b", text) for text in sentences)
            self.answers += [tag("p", sentence, "class=answer") for sentence in sentences]
            self.document += map(latex.escape, sentences)
            if len(table) > 1:
                self.add_table(f"{command}-winners", "Who wins where", table)
        except ResultError as error:
            self.answers.append(tag("p", f"No winner can be named: {error}", "class=caution"))
        self.add_table(f"{command}-verdicts", "Each point, and what bounds it", verdicts(rows))
        self.body += pointer_to_explain(rows)

    def write_document(self, title: str) -> str:
        """Returns its name."""
        opening = [r"\documentclass{article}", r"\usepackage[margin=1in]{geometry}", latex.PREAMBLE]
        opening += [r"\begin{document}", rf"\section*{{{latex.escape(title)}}}"]
        path = self.new_file("report", ".tex")
        text = "\n\n".join([*opening, *self.document, "\\end{document}\n"])
        path.write_text(text, encoding="utf-8")
        return path.name

    def add_predictions(self, command: str, rows: pd.DataFrame) -> None:
        try:
            table = predictions(rows)
        except ResultError as error:
            self.body.append(tag("p", f"No predictions: {error}", "class=caution"))
            return
        if not table.empty:
            draw = partial(plots.predicted, rows)
            self.add_figures([Figure("predicted-against-measured", "", draw)])
            self.add_table(f"{command}-predictions", "The simulator's errors", table)

    def add_command(
        self, runs: pd.DataFrame, baseline: str | None, logs: list[pd.DataFrame]
    ) -> None:
        command = runs["command"].iloc[0]
        rows = measurements(runs)
        self.add_answer(command, rows)
        self.add_figures(study_figures(rows, logs))
        self.add_predictions(command, rows)
        self.add_figures(run_figures(runs))
        figures = [name for name in FIGURES[command] if name in rows and rows[name].notna().any()]
        self.add_table(
            f"{command}-medians", "Medians, with their intervals", medians(rows, *figures)
        )
        if "held_out" in rows:
            self.add_time_to_loss(rows)
        names = list(rows["name"].unique())
        if len(names) > 1:
            fitting = [name for name in names if name not in set(misfits(rows)["name"])]
            baseline = str(baseline if baseline in names else [*fitting, *names][0])
            try:
                table = speedups(rows, baseline)
                self.add_table(f"{command}-speedups", f"Speed-ups over {baseline}", table)
            except ResultError as error:
                self.body.append(tag("p", f"No speed-ups: {error}", "class=caution"))


def introduction(study: pd.DataFrame, complete: pd.DataFrame, cautions: list[str]) -> list[str]:
    made_on = "; ".join(
        f"{name} {', '.join(known_values(complete, name))}" for name in ("processor", "commit")
    )
    parts = [
        tag("p", f"{len(complete)} complete runs, {provenance(complete)}. Made with {made_on}.")
    ]
    parts += [tag("p", f"Caution: {text}.", "class=caution") for text in cautions]
    for key, name in SHORT_CUTS.items():
        if key in complete and (count := (complete[key].map(str) == "True").sum()):
            text = f"The simulator took a short cut in {count} of {len(complete)} runs: {name}."
            parts.append(tag("p", text, "class=caution"))
    if not (too_large := misfits(complete)).empty:
        text = (
            f"{len(too_large)} of {len(complete)} runs do not fit in their devices' memory, so "
            "they could not run and do not compete."
        )
        table = html_table(
            too_large[[*heading_columns(complete), "memory_bytes"]].drop_duplicates()
        )
        parts.append(f"<details class=caution>{tag('summary', text)}{table}</details>")
    broken = study[study["status"] != "complete"]
    if not broken.empty:
        parts.append(tag("p", f"Not complete, and left out: {len(broken)}", "class=caution"))
        parts.append(html_table(broken[["status", "name", "file", "error"]]))
    return parts


def write_report(
    folders: list[Path], out: Path, baseline: str | None = None, logs: Iterable[pd.DataFrame] = ()
) -> list[Path]:
    """Writes index.html and the files that it links to. Returns them, the page first."""
    study = load_study(*folders)
    names = measurements(study)["name"].unique()
    if baseline is not None and baseline not in names:
        raise ResultError(
            f"no run is named {baseline!r}; choose from {', '.join(map(repr, names))}"
        )
    complete = study[study["status"] == "complete"]
    logs = list(logs)
    if logs and "bench" not in set(complete["command"]):
        raise ResultError("a log is drawn over the bandwidths of bench runs, and there are none")
    manifests = [manifest for folder in folders if (manifest := read_manifest(folder))]
    out.mkdir(parents=True, exist_ok=True)

    report = Report(out)
    page = report.new_file("index", ".html")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ComparisonWarning)
        for _, runs in complete.groupby("command", sort=False):
            report.add_command(runs, baseline, logs)
    cautions = dict.fromkeys(str(w.message) for w in caught if w.category is ComparisonWarning)
    for text in cautions:
        warnings.warn(text, ComparisonWarning, stacklevel=2)
    to_csv(study, report.new_file("runs", ".csv"))

    title = " ".join(m["question"] for m in manifests).strip() or ", ".join(study["study"].unique())
    sources = [tag("h2", m["study"]) + tag("pre", m["text"]) for m in manifests]
    document = report.write_document(title)
    sources.append(f'<p>The answer and all tables as <a href="{document}">LaTeX</a>.</p>')
    head = "<!doctype html><html lang=en><meta charset=utf-8>"
    head += '<meta name=viewport content="width=device-width">'
    parts = [head, tag("title", title), f"<style>{STYLE}</style>", tag("h1", title)]
    parts += report.answers
    parts += [*introduction(study, complete, list(cautions)), *report.body, *sources, "</html>\n"]
    page.write_text("\n".join(parts), encoding="utf-8")
    return report.files
