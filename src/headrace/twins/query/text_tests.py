"""Tries a condition on the texts of cells: in Arrow if they are many, or else once on each distinct one."""

from collections.abc import Callable, Collection
from typing import Any, Final, TypeAlias

import numpy as np

from headrace.twins.query.filters import StepAllowance
from headrace.twins.query.patterns import compile_pattern, program_size
from headrace.twins.state.arrays import Indexes, Mask
from headrace.twins.state.texts import FEW_TEXTS, Texts

Kernel: TypeAlias = Callable[[Any], Any]  # from Arrow's strings to its booleans

_UNTRIED, _FAILS, _HOLDS = range(3)
# Of a text's bytes times a pattern's instructions, which is RE2's worst case. One call cannot be interrupted.
_STEPS_PER_CALL_MAX: Final = 16_000_000
_ARROW_COMPARISONS: Final = {">": "greater", ">=": "greater_equal", "<": "less", "<=": "less_equal"}


class TextTest:
    def __init__(
        self,
        allowance: StepAllowance,
        holds: Callable[[str], bool],
        kernel: Kernel | None = None,
        steps_per_byte: int = 1,
    ) -> None:
        """The `kernel` gives the same answers as `holds`."""
        self._allowance = allowance
        self._holds = holds
        self._kernel = kernel
        self._steps_per_byte = steps_per_byte
        self._texts: Texts | None = None  # that `_answers` are about
        self._answers = np.zeros(0, np.uint8)

    def __call__(self, texts: Texts, codes: Indexes) -> tuple[Mask, Mask]:
        """For each code, whether it holds, and whether it was left untried for lack of time."""
        if self._kernel is not None and min(len(texts), len(codes)) > FEW_TEXTS:
            answers = self._in_arrow(self._kernel, texts, codes)
        else:
            answers = self._one_by_one(texts, codes)
        return answers == _HOLDS, answers == _UNTRIED

    def _one_by_one(self, texts: Texts, codes: Indexes) -> Indexes:
        if texts is not self._texts or len(texts) > len(self._answers):
            self._texts, self._answers = texts, np.zeros(2 * len(texts), np.uint8)
        answers = self._answers.take(codes)
        if np.count_nonzero(answers) == len(answers):
            return answers
        untried = codes[answers == _UNTRIED]
        distinct = np.bincount(untried).nonzero()[0] if len(texts) <= len(untried) else np.unique(untried)
        for code in distinct.tolist():
            if self._allowance.is_spent():
                break
            self._answers[code] = _HOLDS if self._holds(texts[code].decode()) else _FAILS
        return self._answers.take(codes)

    def _in_arrow(self, kernel: Kernel, texts: Texts, codes: Indexes) -> Indexes:
        import pyarrow as pa

        binary, places = texts.to_arrow(codes)
        strings, answers = binary.view(pa.large_string()), np.zeros(len(binary), np.uint8)
        calls = 1 + binary.nbytes * self._steps_per_byte // _STEPS_PER_CALL_MAX
        count = -(-len(strings) // calls)
        for start in range(0, len(strings), count):
            if self._allowance.is_spent():
                break
            try:
                found = kernel(strings.slice(start, count))
            except pa.ArrowInvalid:  # Arrow has its own copy of RE2, which may lack some newer syntax
                break
            bits = np.unpackbits(np.frombuffer(found.buffers()[1], np.uint8), bitorder="little")
            answers[start : start + count] = _FAILS + bits[found.offset : found.offset + len(found)]
        return answers.take(places)


def pattern_test(allowance: StepAllowance, pattern: str) -> TextTest:
    def kernel(strings: Any) -> Any:
        import pyarrow.compute as pc

        return pc.match_substring_regex(strings, pattern)

    return TextTest(allowance, compile_pattern(pattern), kernel, program_size(pattern))


def membership_test(allowance: StepAllowance, members: Collection[str]) -> TextTest:
    def kernel(strings: Any) -> Any:
        import pyarrow.compute as pc

        return pc.is_in(strings, value_set=_arrow_strings(members))

    # Arrow would index the members again in each call.
    return TextTest(allowance, members.__contains__, kernel if len(members) <= FEW_TEXTS else None)


def order_test(
    allowance: StepAllowance, holds: Callable[[str], bool], bounds: list[tuple[str, str]]
) -> TextTest:
    """Each bound is an operator and a text. UTF-8 sorts by code points, as Python does."""

    def kernel(strings: Any) -> Any:
        import pyarrow.compute as pc

        sides = [
            pc.call_function(_ARROW_COMPARISONS[operator], [strings, _arrow_strings([text])[0]])
            for operator, text in bounds
        ]
        return pc.and_(*sides) if len(sides) > 1 else sides[0]

    return TextTest(allowance, holds, kernel)


def _arrow_strings(strings: Collection[str]) -> Any:
    import pyarrow as pa

    texts = Texts()
    codes = np.array([texts.add(text.encode()) for text in strings])
    return texts.to_arrow(codes)[0].view(pa.large_string())
