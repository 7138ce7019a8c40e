"""What every trial on a card shares: its stream, its timer and its L2 flush."""

from functools import cached_property

from cuda.core import Device

from policybench.gpu.check import Checker
from policybench.gpu.interface import GpuInfo
from policybench.gpu.l2_flush import L2Flush
from policybench.gpu.survey import Survey
from policybench.gpu.timer import Enqueue, Timer
from policybench.plan.cells import Cell


class Bench:
    def __init__(self, gpu: GpuInfo, card: Device) -> None:
        self.gpu, self.card = gpu, card
        self.stream = card.create_stream()
        self.timer = Timer(card, self.stream)
        self.survey = Survey(card, self.stream, self.timer)
        self.most_blocks_per_sm = self.survey.most_blocks_per_sm()

    def before_each(self, cell: Cell, checker: Checker, reset: bool) -> list[Enqueue]:
        """What precedes a timed launch. The flush is last, as a reset fills the cache."""
        steps: list[Enqueue] = [checker.reset_in_place] if reset else []
        return [*steps, self._flush] if cell.l2 == "flushed" else steps

    @cached_property
    def _flush(self) -> L2Flush:
        return L2Flush(self.stream, self.gpu.l2_bytes)
