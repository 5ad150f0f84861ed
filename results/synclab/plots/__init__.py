"""Plots for one column of a paper. Each takes axes as `ax`, or makes them, and returns them.

Measured points are filled and joined by solid lines, shaped ones half filled and dashed, simulated
ones hollow and dotted. The title says how the figures came about, and what makes a comparison
unfair.
"""

from .curves import bandwidth, curve, loss, scaling
from .held_out import held_out_loss, time_to_loss
from .link_use import contention, links
from .network import network
from .predicted import predicted
from .single_run import experts, ports, traffic
from .split import step_split
from .timeline import timeline
from .winner_map import winner_map, winners

__all__ = [
    "bandwidth",
    "contention",
    "curve",
    "experts",
    "held_out_loss",
    "links",
    "loss",
    "network",
    "ports",
    "predicted",
    "scaling",
    "step_split",
    "time_to_loss",
    "timeline",
    "traffic",
    "winner_map",
    "winners",
]
