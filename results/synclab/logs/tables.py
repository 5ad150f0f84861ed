"""The one reader of what nccl-tests and the OSU micro-benchmarks print.

`load_log` imports it. The program carries a copy, which `calibrate --from` runs on whichever
python3 the host has. So it needs only the standard library of Python 3.7.
"""

from __future__ import annotations

import json
import re
import sys
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from typing import Any

LONGEST_LINE = 2000  # a longer one is some other program's

# Colours, mpirun's tags and time stamps, srun's labels, a spreadsheet's marks, NCCL's messages.
TAG = r"([a-z]{3} [a-z]{3} +\d+ [\d:]{8} \d{4})?(\[[^][]{0,99}\]){0,4}<std(out|err)>:?"
NOISE = re.compile(rf'\x1b\[[0-9;]*[mk]|{TAG}|(?<!\S)\d+:(?!\S)|[;|"]')
NCCL_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] .*")
NUMBER = re.compile(r"\d{1,18}(\.\d{0,18})?(e[+-]?\d\d?)?")
FIGURE = re.compile(rf"({NUMBER.pattern}|-1|n/a|-?nan|inf|pass|fail)\*?")

NCCL_RANK = re.compile(r"\brank (\d{1,7}) (?:group (\d{1,7}) )?(?:pid \d+ )?on (\S+) device\b")
NCCL_HEADER = re.compile(r"\b(size count|bytes n) type\b.*? ((?:cpu)?time .*)")
NCCL_ROW = re.compile(
    r"(?<!\S)(\d{1,18}) (\d{1,18}) ((?:b?float|double|half|u?int|fp?8|char)\w*)"
    r"(?: (sum|prod|max|min|avg|mulsum|none))?(.*)"
)
NCCL_JSON = re.compile(r'\{\s*"\w+"\s*:')
USUAL_COLUMNS = ["time", "algbw", "busbw", "#wrong"] * 2
BY_RANKS = ("all-reduce", "reduce-scatter", "all-gather", "all-to-all")  # their busbw is
ERROR_COLUMNS = ("#wrong", "wrong", "error", "res", "delta")

OSU_TITLE = re.compile(r"\bosu (.*?) test\b")
OSU_COLUMN = re.compile(r"iterations|validation|mb/s|messages/s|[^() ][^()]*\([^)]*\)")
OSU_FIGURES = ("pure comm", "avg lat", "mb/s", "latency")  # the first that a table has counts

# What a title says, and so which collective it is.
OSU_TESTS = {
    "neighbor": "",
    "allreduce": "all-reduce",
    "reduce.?scatter": "reduce-scatter",
    "all-?to-?all": "all-to-all",
    "allgather": "all-gather",
    "gather": "gather",
    "scatter": "scatter",
    "broadcast": "broadcast",
    "reduce": "reduce",
    r"bandwidth|^\S+ (multi\S* )?latency$": "sendrecv",
}


class LogError(ValueError):
    """Its message follows the name of the file."""


@dataclass
class Series:
    """One table's times for one type and operation."""

    tool: str
    benchmark: str  # as the tool calls it
    collective: str  # as `bench` calls it; "" if it is not known
    variant: str  # the type, and the operation and root where there are some
    line: int
    ranks: int = 0  # of one group; 0 if they are not known
    nodes: int = 0  # of that group; 0 unless all ranks are listed
    groups: int = 1  # that ran at once
    groups_a_node: int = 1
    bus_factor: float | None = None  # busbw over algbw
    has_usual_factor: bool = False  # that of its collective on its ranks
    is_guessed: bool = False  # its rows would suit another collective too, as `benchmark` says
    gpu: str = ""  # the name of the last rank's
    sizes: list[int] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)


def bus_factor(collective: str, n: int) -> float | None:
    """For the size of the whole buffer, as nccl-tests defines it."""
    if collective in ("broadcast", "reduce", "sendrecv"):
        return 1
    return (2 if collective == "all-reduce" else 1) * (n - 1) / n if collective and n else None


def leading_figures(words: list[str], prefix: int = 0) -> list[str]:
    """Those at the start, or after a launcher's label, or after `prefix` other words."""
    start = 0
    for word in words:
        if FIGURE.fullmatch(word) or not (start < prefix or word.endswith((":", "]", ")"))):
            break
        start += 1
    figures: list[str] = []
    for word in words[start:]:
        if not FIGURE.fullmatch(word):
            touched = re.match(r"(\d+|n/a)(?!e[-+\d])[\[(a-z]", word)  # by another program's line
            return figures + ([touched[1]] if touched and figures else [])
        figures.append(word.rstrip("*"))
    return figures


def element_bytes(name: str) -> int:
    bits = re.search(r"8|16|32|64", name)
    return int(bits[0]) // 8 if bits else {"char": 1, "half": 2, "double": 8}.get(name, 4)


@dataclass
class Half:
    """Of a row of nccl-tests: out of place, or in place."""

    time_s: float
    busbw: float
    is_checked: bool


@dataclass
class NcclRow:
    line: int
    size: int
    block: int  # bytes of the count that it prints, which may be one rank's
    type: str
    operation: str
    figures: list[str]  # they may begin with the root


@dataclass
class NcclTable:
    program: str = ""
    devices: dict[int, tuple[int, str]] = field(default_factory=dict)  # by rank: group and host
    columns: list[str] = field(default_factory=lambda: USUAL_COLUMNS)  # from the first time on
    unit_s: float = 1e-6
    has_only_redop: bool = False  # no root; until 2022 all-to-all had that header, all-gather not
    gpu: str = ""
    rows: list[NcclRow] = field(default_factory=list)

    def half(self, row: NcclRow, columns: list[str], figures: list[str]) -> Half | None:
        """None unless the figures agree with each other, as those of a broken line do not."""
        cells = {name: figures[i] for i, name in enumerate(columns[: len(figures)])}
        wanted = [cells.get(name, "") for name in (columns[0], "algbw", "busbw")]
        if not all(map(NUMBER.fullmatch, wanted)):
            return None
        time, algbw, busbw = map(float, wanted)
        if not 1e-9 < time * self.unit_s < 1e6:
            return None
        # Until 2021, the algbw of a gather or a scatter left out the rank's own block.
        rates = [size / (time * self.unit_s) / 1e9 for size in (row.size, row.size - row.block)]
        slack = 0.02 + 0.5 * 10.0 ** int(Decimal(wanted[0]).as_tuple().exponent) / time
        if not any(abs(algbw - rate) <= 0.011 + slack * rate for rate in rates if rate > 0):
            return None
        if "e" in wanted[0] and algbw > 0.2:  # from ten seconds on, a time has only two digits
            time = row.size / algbw / 1e9 / self.unit_s

        # Old versions print the largest difference, which rounding makes; new ones, a count.
        error = next((cells[name] for name in ERROR_COLUMNS if name in cells), "n/a")
        rounding = (1e-2 if element_bytes(row.type) <= 2 else 1e-5) * (len(self.devices) or 1024)
        if error not in ("n/a", "pass") and not (
            NUMBER.fullmatch(error) and float(error) <= min(0.5, rounding)
        ):
            raise LogError(wrong_results(row.line, f" at {row.size:,} bytes ({error})"))
        return Half(time * self.unit_s, busbw, error != "n/a")

    def halves(self, row: NcclRow) -> tuple[int, list[Half | None]]:
        """The root, or -1, and what follows it."""
        starts = [i for i, name in enumerate(self.columns) if name == "time"]
        parts = list(map(slice, starts, [*starts[1:], None]))
        for skip in (1, 0) if row.figures[:1] == ["-1"] else (0, 1):
            figures = row.figures[skip:]
            halves = [self.half(row, self.columns[part], figures[part]) for part in parts]
            if any(halves):
                return int(row.figures[0]) if skip and row.figures[0].isdecimal() else -1, halves
        return -1, []

    def series(self, ranks: int) -> list[Series]:
        variants: dict[tuple[str, str, int], list[tuple[NcclRow, list[Half | None]]]] = {}
        for row in self.rows:
            root, halves = self.halves(row)
            if halves:
                variants.setdefault((row.type, row.operation, root), []).append((row, halves))

        found = []
        for (name, operation, root), rows in variants.items():
            words = [name, operation.replace("none", ""), f"root {root}" * (root >= 0)]
            series = Series("nccl-tests", "", "", " ".join(filter(None, words)), rows[0][0].line)
            series.gpu = self.gpu
            self.count_ranks(series, ranks)
            # In place, unless the table has no such times.
            side = -1 if any(halves[-1] for _, halves in rows) else 0
            for row, halves in rows:
                half = halves[side]
                if half:
                    series.sizes.append(row.size)
                    series.times_s.append(half.time_s)
            timed = [pair for pair in rows if pair[1][side]]
            largest = max(timed, key=lambda pair: pair[0].size)
            self.identify(series, root, *largest)
            if series.nodes and series.collective in BY_RANKS and not series.has_usual_factor:
                series.ranks, series.nodes = ranks, 0  # the list has lost its last ranks
                self.identify(series, root, *largest)
            found.append(series)
        return found

    def count_ranks(self, series: Series, ranks: int) -> None:
        last = max(self.devices, default=-1)
        if not self.devices or len(self.devices) <= last:
            is_split = len({group for group, _ in self.devices.values()}) > 1
            series.ranks = ranks or (0 if is_split else last + 1)
            return
        group, host = self.devices[0]
        hosts = [there for its, there in self.devices.values() if its == group]
        series.ranks, series.nodes = len(hosts), len(set(hosts))
        series.groups = len({its for its, _ in self.devices.values()})
        series.groups_a_node = len({its for its, there in self.devices.values() if there == host})

    def identify(self, series: Series, root: int, row: NcclRow, halves: list[Half | None]) -> None:
        """By the program's name. Older versions do not print it, and then the row has to tell."""
        whole = [half for half in halves if half]
        algbw, busbw = row.size / whole[-1].time_s / 1e9, whole[-1].busbw

        def is_busbw_of(collective: str) -> bool:
            factor = bus_factor(collective, series.ranks)
            slack = 0.005 if self.unit_s < 1e-3 else 0.05
            return factor is not None and abs(algbw * factor - busbw) <= 0.02 + slack * busbw

        sums = row.operation not in ("", "none")
        # nccl-tests cannot check sendrecv and all-to-all in place.
        is_half_checked = whole[0].is_checked and not whole[-1].is_checked
        if self.program:
            name = re.sub(r".*/|_perf.*", "", self.program).replace("_", "-")
        elif row.block < row.size:
            is_all_to_all = is_half_checked or (self.has_only_redop and not row.operation)
            name = "reduce-scatter" if sums else "alltoall" if is_all_to_all else "all-gather"
            name = name if root < 0 else "gather or scatter"
        elif root >= 0:
            name = "reduce" if sums else "broadcast"
        else:
            may_be_pairs = is_half_checked or (series.ranks > 0 and not is_busbw_of("all-reduce"))
            is_pairs = not sums or (may_be_pairs and is_busbw_of("sendrecv"))
            name = "sendrecv" if is_pairs else "all-reduce"
        series.benchmark = series.collective = name.replace("alltoall", "all-to-all")
        if not self.program and not whole[0].is_checked:
            if name == "all-gather" and row.operation:
                series.benchmark = "all-gather or all-to-all"
            elif name == "all-reduce" and abs(algbw - busbw) <= 0.02 + 0.005 * busbw:
                series.benchmark = "all-reduce or sendrecv"
        series.is_guessed = " or " in series.benchmark
        # Bandwidths are printed to 0.01 GB/s, so the formula is better where it agrees.
        series.has_usual_factor = is_busbw_of(series.collective)
        if series.has_usual_factor:
            series.bus_factor = bus_factor(series.collective, series.ranks)
        elif busbw > 0:
            series.bus_factor = busbw / algbw


@dataclass
class OsuTable:
    title: str = ""
    datatype: str = ""
    buffers: str = ""  # whether they are the host's or a device's
    pairs: int = 0
    column: int = 0  # of the figure that counts; 0 until there is a header
    is_rate: bool = False
    width: int = 0  # the figures of its first row, which other programs' rows seldom match
    rows: list[tuple[int, int, float]] = field(default_factory=list)  # line, bytes and seconds

    def add_row(self, line: int, figures: list[str]) -> None:
        if len(figures) <= self.column or not figures[0].isdecimal():
            return
        size, figure = int(figures[0]), figures[self.column]
        if "fail" in figures:
            raise LogError(wrong_results(line, f" at {size:,} bytes"))
        if self.rows and (len(figures) != self.width or size <= self.rows[-1][1]):
            return
        if NUMBER.fullmatch(figure) and 1e-6 < float(figure) < 1e12 and (size or not self.is_rate):
            self.width = len(figures)
            time_us = size / float(figure) if self.is_rate else float(figure)
            self.rows.append((line, size, time_us / 1e6))

    def series(self, ranks: int) -> list[Series]:
        if not self.rows:
            return []
        known = (name for words, name in OSU_TESTS.items() if re.search(words, self.title))
        collective = next(known, "")
        ranks = 2 * self.pairs or ranks
        factor = bus_factor(collective, ranks)
        if collective == "sendrecv" and self.is_rate:  # for one pair, one way
            pairs = ranks // 2 if "multiple" in self.title else 1
            factor = 1 / pairs / (2 if "bi-dir" in self.title else 1) if pairs else None
        elif factor and collective in ("all-to-all", "all-gather", "gather", "scatter"):
            factor *= ranks  # OSU's size is that of one rank's block
        variant = f"{self.datatype} {self.buffers}".strip()
        series = Series("OSU", self.title, collective, variant, self.rows[0][0], ranks)
        series.bus_factor, series.has_usual_factor = factor, factor is not None
        series.sizes = [size for _, size, _ in self.rows]
        series.times_s = [time_s for _, _, time_s in self.rows]
        return [series]


def wrong_results(line: int, where: str = "") -> str:
    return f"line {line} reports wrong results{where}; use a run that passed"


def host_times(line: int) -> str:
    return f"line {line} has the times of the calls on the host; run it again without -C 1"


class Reader:
    """Cuts lines of text into tables."""

    def __init__(self) -> None:
        self.tables: list[NcclTable | OsuTable] = []
        self.nccl, self.osu = NcclTable(), OsuTable()
        self.hosts: set[str] = set()
        self.open_row: NcclRow | None = None  # later lines may hold the rest of it
        self.prefix = 0  # the words that a launcher has put before the header
        self.has_commas = False

    def read(self, number: int, line: str) -> None:
        line = self.without_message(" ".join(NOISE.sub(" ", line).split()))
        plain = " ".join(line.replace(",", " ").split())
        has_commas, line = "," in line, plain if self.has_commas else line
        row = NCCL_ROW.search(line)
        if row:
            block = int(row[2]) * element_bytes(row[3])
            figures = leading_figures(row[5].split())
            self.open_row = NcclRow(number, int(row[1]), block, row[3], row[4] or "", figures)
            if not self.nccl.rows:
                self.tables.append(self.nccl)
            self.nccl.rows.append(self.open_row)
            self.osu = OsuTable()
        elif self.read_nccl_heading(number, plain) or self.read_osu_heading(number, plain):
            self.open_row = None
            if re.search(r"\b(size|bytes)\b(?!:)", plain):
                self.has_commas = has_commas
                self.prefix = len(re.split(r"#|\bsize\b|\bbytes\b", plain)[0].split())
        elif self.open_row and len(self.open_row.figures) <= len(self.nccl.columns):
            self.open_row.figures += leading_figures(line.split(), self.prefix)
        elif self.osu.rows and re.search(r"(?<!\S)#\s?[a-z]", line):  # another program's header
            self.osu = replace(self.osu, column=0, rows=[])
        elif self.osu.column:
            self.osu.add_row(number, leading_figures(line.split(), self.prefix))

    def without_message(self, line: str) -> str:
        """NCCL's begins with the name of its host, which may touch a row's last figure."""
        message = NCCL_MESSAGE.search(line)
        if not message:
            return line
        before, _, last = line[: message.start()].rpartition(" ")
        known = (at for at in range(min(len(last), 20)) if last[at:] in self.hosts)
        return f"{before} {last[: next(known, 0)]}"

    def read_nccl_heading(self, number: int, line: str) -> bool:
        program = re.search(r"collective test starting: (\S+)", line)
        rank, header = NCCL_RANK.search(line), NCCL_HEADER.search(line)
        footer = re.search(r"out of bounds values ?: (\d+)", line)
        if footer and footer[1].strip("0"):
            self.nccl.series(0)  # a row may tell more
            raise LogError(wrong_results(number))
        if program or (self.nccl.rows and (rank or "using devices" in line)):
            self.nccl = NcclTable(program[1] if program else "")
        elif "using devices" in line:  # after a run that has crashed
            self.nccl.devices = {}
        elif self.nccl.rows and (header or footer):
            self.nccl = NcclTable(devices=self.nccl.devices, gpu=self.nccl.gpu)
        if rank:
            self.nccl.devices[int(rank[1])] = int(rank[2] or 0), rank[3]
            self.nccl.gpu = line[rank.end() :].rpartition("]")[2].strip()
            self.hosts.add(rank[3])
        if header and header[2].startswith("cputime"):
            raise LogError(host_times(number))
        if header:
            self.nccl.columns = header[2].split()
            self.nccl.has_only_redop = " type redop time " in line
            self.nccl.unit_s = 1e-3 if header[1] == "bytes n" else 1e-6
        return bool(program or rank or header or footer)

    def read_osu_heading(self, number: int, line: str) -> bool:
        if "data validation error" in line:
            raise LogError(wrong_results(number))
        title, header = OSU_TITLE.search(line), re.search(r"\bsize (.*)", line)
        datatype = re.search(r"\bdatatype: (\w+)", line)
        pairs = re.search(r"\bpairs: (\d{1,7})\b", line)
        columns = OSU_COLUMN.findall(header[1]) if header else []
        wanted = [i for word in OSU_FIGURES for i, name in enumerate(columns) if word in name]
        buffers = re.search(r"send buffer on (\w+).* receive buffer on (\w+)", line)
        if not (title or datatype or pairs or buffers or wanted):
            return False
        osu = OsuTable(title[1]) if title else self.osu
        self.osu = OsuTable(
            osu.title,
            datatype[1] if datatype else osu.datatype,
            f"{buffers[1]} to {buffers[2]}" if buffers else osu.buffers,
            int(pairs[1]) if pairs else osu.pairs,
        )
        if wanted:
            self.osu.column, self.osu.is_rate = 1 + wanted[0], "mb/s" in columns[wanted[0]]
            self.tables.append(self.osu)
        return True


def table_in_json(document: Any, line: int) -> NcclTable:
    """What nccl-tests writes with -J."""
    table = NcclTable(str(document["args"][0]))
    for rank, device in enumerate(document["config"]["devices"]):
        table.devices[rank] = int(device.get("group", 0)), str(device["hostname"])
        table.gpu = str(device.get("device_info", ""))
    for result in document["results"]:
        figures = [str(result.get("root", -1)).strip()]
        for half in (result.get("out_of_place") or {}, result.get("in_place") or {}):
            if "cpu_time" in half:
                raise LogError(host_times(line))
            values = [half.get(key) for key in ("time", "alg_bw", "bus_bw", "nwrong")]
            figures += ["n/a" if value is None else str(value) for value in values]
        kind, size = str(result["type"]), int(result["size"])
        block = int(result["count"]) * element_bytes(kind)
        if 0 < size < 2**63 and 0 <= block < 2**63:
            table.rows.append(NcclRow(line, size, block, kind, str(result["redop"]), figures))
    if float(document.get("out_of_bounds", {}).get("count", 0)) != 0:
        table.series(0)  # a row may tell more
        raise LogError(wrong_results(line))
    return table


def read_series(text: str, ranks: int = 0) -> list[Series]:
    """In the order of the text. `ranks` is for tables that do not say theirs."""
    text = text.lower()
    reader = Reader()
    has_json = '"alg_bw"' in text
    number, at = 1, 0
    while at < len(text):
        document = NCCL_JSON.search(text, at) if has_json else None
        end = document.start() if document else len(text)
        for line in text[at:end].split("\n"):
            if len(line) <= LONGEST_LINE:
                reader.read(number, line)
            number += 1
        if not document:
            break
        try:
            content, at = json.JSONDecoder(strict=False).raw_decode(text, end)
            if "results" in content:
                reader.tables.append(table_in_json(content, number - 1))
        except LogError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError):
            message = f"line {number - 1} is not the JSON of nccl-tests, or is cut short"
            raise LogError(f"{message}; give the whole file, or the printed table") from None
        number += text.count("\n", end, at) - 1
    found = [series for table in reader.tables for series in table.series(ranks)]
    if not found:
        raise LogError("holds no timings; give the whole output of nccl-tests or of OSU")
    return found


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8", errors="replace") as file:
        try:
            print(json.dumps({"series": [asdict(one) for one in read_series(file.read())]}))
        except LogError as refusal:
            print(json.dumps({"refusal": str(refusal)}))
