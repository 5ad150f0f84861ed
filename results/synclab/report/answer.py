"""What a study found: who wins where, by how much and why, and each point's verdict."""

import pandas as pd

from ..comparability import SHORT_CUTS, known_values, misfits
from ..errors import ResultError
from ..figures import scene_axes
from ..plots.labels import axis_word, series_labels, size_unit, time_unit
from ..plots.winner_map import COARSE_TIE, TIE, judge
from ..run import Facts
from ..statistics import heading_columns, main_figure, points_of
from ..statistics.held_out import cost_of_reaching, evaluated, loss_that_all_reach
from ..study import WORKLOAD

# Axes that a user is given, rather than chooses. Runs that differ in one never compete.
GIVEN = {*WORKLOAD, "workers", "ranks", "bytes", "tokens", "routing", "jitter", "delay", "seed"}
GIVEN |= {"operation", "hidden", "experts", "top_k", "steps", "device"}

LEARNING = ["consistency", "local_steps", "compress"]

JOB = ["model", "layers", "seq", "batch"]
PARTS = {"compute_s": "computing", "exposed_s": "waiting for communication", "bubble_s": "idle"}

BOUNDS = {
    "bubble": "the pipeline's bubble",
    "compute": "computation",
    "cores": "too few cores",
    "hot-expert": "a hot expert",
    "inside": "a link inside a node",
    "late-rank": "a late rank",
    "pcie": "a PCIe link",
    "port": "a port",
    "site": "a site's link",
    "uplink": "an uplink",
    "unknown": "",
}
MOST_WINNERS = 3  # in a sentence
TIES = (
    f"Runs tie if they are within {TIE:.0%} of the fastest ({COARSE_TIE:.0%} with coarse flows), "
    "or if the intervals of their repeats overlap."
)


def typical(repeats: pd.DataFrame, figure: str) -> Facts:
    """The repeat with the median time, whose verdict stands for the point."""
    return dict(repeats.sort_values(figure).iloc[(len(repeats) - 1) // 2])


def bound_of(run: Facts) -> str:
    bound = run.get("bound")
    return BOUNDS.get(bound, bound) if isinstance(bound, str) else ""


def quoted(label: str) -> str:
    """So that a name of several words reads as one."""
    return f'"{label}"' if " " in label else label


def setting_word(key: str, text: str) -> str:
    """In a sentence, "8b" alone would not read as a model."""
    return "model=" * (key == "model") + axis_word(key, text)


def options(columns: list[str]) -> str:
    return ", ".join("--" + column.replace("_", "-") for column in columns)


def verdicts(runs: pd.DataFrame) -> pd.DataFrame:
    """For measurements, a row for each point: its pace, its memory, and what bounds it."""
    figure, records = main_figure(runs), []
    heading = [name for name in heading_columns(runs) if name != "fits"]
    figures = [figure, "tokens_per_s" if known_values(runs, "tokens_per_s") else "samples_per_s"]
    figures = [name for name in (*figures, "mfu", "memory_bytes") if known_values(runs, name)]
    for repeats in points_of(runs):
        run = typical(repeats, figure)
        record = {key: run[key] for key in heading} | repeats[figures].median().to_dict()
        record |= {"fits": run["fits"]} if known_values(runs, "fits") else {}
        cuts = [text for key, text in SHORT_CUTS.items() if "True" in known_values(repeats, key)]
        reason = run.get("reason") if isinstance(run.get("reason"), str) else ""
        records.append(record | {"short_cuts": ", ".join(cuts), "verdict": reason})
    table = pd.DataFrame(records)
    return table[[name for name in table if (table[name] != "").any()]]


def with_costs(runs: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """With the `cost` by which they compete, and what that is. Sending less shortens a step and
    may need more of them, so a held-out loss decides where all have one."""
    figure = main_figure(runs)
    if "held_out" in runs and len(known_values(runs, "held_out_loss")) > 0:
        try:
            if len(evaluated(runs)) == len(runs):
                loss = loss_that_all_reach(runs)
                costs = [cost_of_reaching(rows, loss, "time_s") for rows in runs["held_out"]]
                return runs.assign(cost=costs), f"the time to a held-out loss of {loss:.3f}"
        except ResultError:
            pass  # the report says why, in place of its table of times to a loss
    if figure == "step_s":
        return runs.assign(cost=runs[figure]), "the time of a step"
    return runs.assign(cost=runs[figure]), "the time of an operation"


def difference(best: Facts, second: Facts) -> tuple[str, str]:
    """The bytes or the part of a step in which they differ, if it explains most of the lead: as a
    cause, and in figures."""
    if not second.get("step_s", 0) > best.get("step_s", 0):
        return "", ""
    lead_s = second["step_s"] - best["step_s"]
    winner, loser = quoted(best["label"]), quoted(second["label"])
    less, more = (run.get("bytes_sent_per_step", 0) for run in (best, second))
    on_ports = best.get("bound") == second.get("bound") == "port"
    if on_ports and less > 0 and more / less - 1 > 0.5 * lead_s / best["step_s"]:
        unit, scale = size_unit(less)
        ours, theirs = (f"{size * scale:.4g} {unit}" for size in (less, more))
        figures = f"The busiest rank sends {ours} a step under {winner}, and {theirs} under {loser}"
        return "fewer bytes are sent", figures
    saved = {part: second.get(part, 0) - best.get(part, 0) for part in PARTS}
    part = max(saved, key=saved.__getitem__)
    if not saved[part] > 0.5 * lead_s:
        return "", ""
    unit, scale = time_unit(second[part])
    ours, theirs = (f"{run[part] * scale:.3g} {unit}" for run in (best, second))
    figures = f"A step spends {ours} {PARTS[part]} under {winner}, and {theirs} under {loser}"
    return f"less time is spent {PARTS[part]}", figures


def why(best: Facts, second: Facts) -> Facts:
    """The `cause` of a lead in a few words, and sentences of `evidence`."""
    cause, figures = difference(best, second)
    ours, theirs = bound_of(best), bound_of(second)
    bounds = f"Both are bound by {ours}" * bool(ours and theirs)
    if bounds and ours != theirs:
        winner, loser = quoted(best["label"]), quoted(second["label"])
        bounds = f"The limit is {ours} for {winner}, and {theirs} for {loser}"
        cause = cause or f"{loser} is held back by {theirs}"
    return {"cause": cause, "evidence": [text for text in (figures, bounds) if text]}


def contest(cell: pd.DataFrame) -> Facts:
    """Of the runs of one setting that fit."""
    if "batch" in cell and cell["batch"].nunique() > 1 and "held_out" not in cell:
        cell = cell.assign(cost=cell["cost"] / cell["batch"])  # a sample's time
    result = judge(cell)
    costs = cell.groupby("label")["cost"].median().sort_values(kind="stable")
    order = costs.index
    losers = [label for label in order if label not in result["winners"]]
    runs = [typical(cell[cell["label"] == label], "cost") for label in [*order[:1], *losers[:1]]]
    best, second = [*runs, {}, {}][:2]
    is_tie = len(order) > 1 and not losers
    return {
        "fastest": "all tie" if is_tie else " = ".join(result["winners"]) or "none fits",
        "bound": bound_of(best),
        "lead": result["lead"],
        "runner_up": second.get("label", ""),
        "runner_up_bound": bound_of(second),
        "gap": costs.max() / costs.min(),
        "slowest": typical(cell[cell["label"] == losers[-1]], "cost") if losers else {},
        "winners": result["winners"],
        "entrants": len(order),
        "unlike": [key for key in JOB if len(known_values(cell, key)) > 1],
    } | why(best, second)


def contests(runs: pd.DataFrame) -> pd.DataFrame:
    """For runs with a `cost`, a row for each setting with rivals. Only those that fit compete."""
    records = []
    for kind, some in runs.groupby("kind", sort=False):
        scene = scene_axes(some)
        if series_labels(some, *scene).nunique() == 1:  # then the study is about its options
            scene = [key for key in scene if key in GIVEN]
        words = [tuple(setting_word(key, axes[key]) for key in scene) for axes in some["axes"]]
        places = [", ".join(own) for own in words]
        some = some.assign(label=series_labels(some, *scene), place=places, words=words)
        for place, cell in some.dropna(subset=["cost"]).groupby("place", sort=False):
            if cell["label"].nunique() == 1:
                continue
            too_large = list(misfits(cell)["label"].unique())
            record = {"kind": kind, "setting": place} | contest(
                cell[~cell["label"].isin(too_large)]
            )
            records.append(
                record | {"too_large": ", ".join(too_large), "words": cell["words"].iloc[0]}
            )
    return pd.DataFrame(records)


def whereabouts(won: pd.DataFrame, table: pd.DataFrame) -> str:
    """How many of all settings these are, and which, where one axis tells."""
    if len(won) == len(table):
        return f" in all {len(table)} settings" * (len(table) > 1)
    text = f" in {len(won)} of {len(table)} settings"
    for axis in range(len(won["words"].iloc[0]) if len(won) > 1 else 0):
        values = won["words"].str[axis].unique()
        if len(values) <= 4 and table["words"].str[axis].isin(values).sum() == len(won):
            return f"{text} (those with {' or '.join(values)})"
    return text


def largest_lead(won: pd.DataFrame) -> Facts:
    return dict(won.loc[won["lead"].idxmax()])


def clause(won: pd.DataFrame, table: pd.DataFrame) -> str:
    """Of the settings with the same winners."""
    best = largest_lead(won)
    *others, last = map(quoted, best["winners"])
    text = f"{', '.join(others)} and {last} tie for fastest" if others else f"{last} is fastest"
    text += f"{whereabouts(won, table)}, {'up to ' * (len(won) > 1)}"
    text += f"{best['lead']:.2f} times as fast as {quoted(best['runner_up'])}"
    return text + f", because {best['cause']}" * bool(best["cause"])


def evidence_for(best: Facts) -> str:
    place = f" That lead is at {best['setting']}." * bool(best["setting"])
    return place + "".join(f" {text}." for text in best["evidence"])


def widest_gap(decided: pd.DataFrame) -> str:
    """A backend that is far behind the runner-up would otherwise go unmentioned."""
    if not decided["gap"].max() > decided["lead"].max() * (1 + TIE):
        return ""
    widest = decided.loc[decided["gap"].idxmax()]
    slowest, place = widest["slowest"], f" at {widest['setting']}" * bool(widest["setting"])
    text = (
        f" The widest gap is{place or ' to the slowest'}, where {quoted(slowest['label'])} takes "
    )
    text += f"{widest['gap']:.2f} times as long as the fastest."
    return text + f" It is {slowest.get('reason')}." * bool(bound_of(slowest))


def without_rivals(runs: pd.DataFrame) -> str:
    times = runs.groupby(["name", "point"])["cost"].median()
    unit, scale = time_unit(times.max())
    ends = dict.fromkeys(f"{time_s * scale:.3g}" for time_s in (times.min(), times.max()))
    bounds = pd.Series([bound_of(run) for run in runs.to_dict("records")])
    text = f"nothing competes with {', '.join(map(quoted, runs['name'].unique()))}: it takes "
    text += f"{' to '.join(ends)} {unit}"
    most = bounds.mode()[0]
    return text + f", {'mostly ' * (bounds.nunique() > 1)}bound by {most}" * bool(most)


def answer(runs: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """For measurements of one command: a paragraph for each kind of run, and their table."""
    runs, measure = with_costs(runs)
    table, sentences = contests(runs), []
    for kind, some in runs.groupby("kind", sort=False):
        fitting = some.drop(misfits(some).index)
        own = table[table["kind"] == kind] if len(table) else table
        if fitting.empty:
            sentences.append(f"None of the {kind} runs fits in its devices' memory, so none wins.")
            continue
        evidence = ""
        if own.empty or own["entrants"].max() < 2:
            clauses = [without_rivals(fitting)]
        else:
            decided = own.dropna(subset=["lead"])
            groups = [won for _, won in decided.groupby("fastest", sort=False)]
            groups = sorted(groups, key=len, reverse=True)[:MOST_WINNERS]
            clauses = [clause(won, own) for won in groups]
            evidence = evidence_for(largest_lead(groups[0])) if groups else ""
            evidence += widest_gap(decided)
            if rest := len(decided) - sum(map(len, groups)):
                clauses.append(f"others win in {rest} of {len(own)} settings")
            uncontested = own[own["entrants"] < 2]
            if ties := len(own) - len(decided) - len(uncontested):
                clauses.append("all tie" + f" in {ties} of {len(own)} settings" * (ties < len(own)))
            for name, count in uncontested["fastest"].value_counts().items():
                fits = name if name == "none fits" else f"only {quoted(name)} fits"
                clauses.append(f"{fits} in {count} of {len(own)} settings")
        among = " that fit in memory" * (len(fitting) < len(some))
        elsewhere = f" Elsewhere, {'; '.join(clauses[1:])}." * (len(clauses) > 1)
        sentences.append(f"In {kind} runs{among}, by {measure}, {clauses[0]}.{evidence}{elsewhere}")
    learning = [key for key in LEARNING if len(known_values(runs, key)) > 1]
    if learning and measure == "the time of a step":
        sentences.append(
            f"These runs differ in {options(learning)}, which can change what a step learns; "
            "with --eval-every, the time to a loss would decide."
        )
    if unlike := [key for key in JOB if any(key in keys for keys in table.get("unlike", ()))]:
        by_sample = "batch" in unlike and "held_out" not in runs
        sentences.append(
            f"Compared runs differ in {options(unlike)}, so their steps are not the same work"
            + ("; times are divided by the batch." if by_sample else ".")
        )
    inner = ["winners", "entrants", "words", "unlike", "cause", "evidence", "gap", "slowest"]
    inner += ["too_large"] * misfits(runs).empty
    return sentences, table.drop(columns=inner, errors="ignore")
