"""Prints when SimGrid ends each flow of a file, under plain max-min sharing.

A line "links RATE..." begins a set with links of its own; "flow START BYTES LINK..." adds a flow.
"""

import sys
from pathlib import Path

import simgrid

SETTINGS = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"]


def main():
    engine = simgrid.Engine(
        ["simgrid", "--log=root.thres:critical", *(f"--cfg={setting}" for setting in SETTINGS)]
    )
    zone = simgrid.NetZone.create_full_zone("all")
    links, flows, ends = [], [], {}
    for number, line in enumerate(Path(sys.argv[1]).read_text().splitlines()):
        kind, *words = line.split()
        if kind == "links":
            links = [zone.create_link(f"{number}.{i}", float(r)) for i, r in enumerate(words)]
            continue
        src, dst = (zone.create_host(f"{side}{number}", 1.0) for side in ("src", "dst"))
        route = [simgrid.LinkInRoute(links[int(word)]) for word in words[2:]]
        zone.add_route(src.netpoint, dst.netpoint, None, None, route, False)
        flows.append((src, dst, float(words[0]), int(words[1])))
    zone.seal()

    def carry(index):
        src, dst, start_s, size = flows[index]
        simgrid.this_actor.sleep_until(start_s)
        simgrid.Comm.sendto(src, dst, size)
        ends[index] = simgrid.Engine.clock

    for index, flow in enumerate(flows):
        simgrid.Actor.create(f"flow{index}", flow[0], carry, index)
    engine.run()
    print(*(ends[index] for index in range(len(flows))), sep="\n")


if __name__ == "__main__":
    main()
