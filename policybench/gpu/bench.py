"""What every trial on a card shares: its stream and its timers."""

from functools import cached_property

from cuda.core import Device

from policybench.gpu.interface import GpuInfo
from policybench.gpu.survey import Survey
from policybench.gpu.timer import Timer
from policybench.plan.cells import Cell


class Bench:
    def __init__(self, gpu: GpuInfo, card: Device) -> None:
        self.gpu, self.card = gpu, card
        self.stream = card.create_stream()
        self.timer = Timer(card, self.stream)
        self.survey = Survey(card, self.stream, self.timer)
        self.most_blocks_per_sm = self.survey.most_blocks_per_sm()

    def timer_for(self, cell: Cell) -> Timer:
        return self._cold_timer if cell.l2 == "flushed" else self.timer

    @cached_property
    def _cold_timer(self) -> Timer:
        return Timer(self.card, self.stream, self.gpu.l2_bytes)
