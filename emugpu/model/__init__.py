"""Private: the time of a plan, from its schedule and its target's device file. Nothing runs.

`kernel` and `libraries` say what one thread executes, `placement` how many groups share a
subslice, and `traffic` what crosses the cache and the memory bus. `work` gathers the three, and
`timing` turns them into seconds with the device's constants. Launches of one kind are timed once,
so the cost does not grow with the problem.
"""

from emugpu.model.prediction import Prediction, predict, predict_seconds
from emugpu.model.timing import streaming_seconds

__all__ = ["Prediction", "predict", "predict_seconds", "streaming_seconds"]
