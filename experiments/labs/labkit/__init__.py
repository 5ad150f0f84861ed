"""What the labs' notebooks and checks share: the program with a student's backends, and grading."""

from .failure import Failure
from .program import Program, as_study, rows

__all__ = ["Failure", "Program", "as_study", "rows"]
