"""What can be known of a graph before any call: who feeds whom, and which ports carry streams."""

from collections import defaultdict
from collections.abc import Sequence

from ppl.runtime.engine.builtins import Collect
from ppl.runtime.engine.stage import Stage


class Wiring:
    def __init__(self, stages: Sequence[Stage], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """`stages` has sources first. `inputs` are the body's ports, and `outputs` feed the reply."""
        self.stages = stages
        self.inputs = inputs
        self.outputs = outputs
        self.streams: set[str] = set()
        self.consumers: dict[str, list[Stage]] = defaultdict(list)
        for stage in stages:
            for source in stage.sources:
                self.consumers[source].append(stage)
            if not isinstance(stage, Collect) and (stage.yields or self.streams.intersection(stage.sources)):
                self.streams.update(stage.ports)
        self.input_counts = {stage: len(stage.sources) for stage in stages}
        self.sourceless = [stage for stage in stages if not stage.sources]
        self.is_single_valued = not any(stage.yields or isinstance(stage, Collect) for stage in stages)
        self.replies_with_stream = bool(self.streams.intersection(outputs))
