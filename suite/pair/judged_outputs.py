"""Turns what a model returns into what is judged. Runs in the child."""

from collections.abc import Sequence

import numpy as np

from suite.core.errors import UsageError
from suite.judge import Calls
from suite.pair.edges import dequantized
from suite.pair.postprocess import Postprocess
from suite.pair.row_order import RowOrder
from suite.sources.subject import Subject


class JudgedOutputs:
    """Puts every answer of a pair through the same steps before the judge sees it.

    Selected rows are put in the backend's order, integers that stand for floats are dequantized, and the
    user's --postprocess is applied, or else a pretrained model's padding is cut off. For most pairs, none of
    these steps changes anything.
    """

    def __init__(
        self, subject: Subject, reference: Calls, row_order: RowOrder, postprocess: Postprocess | None
    ) -> None:
        self._subject = subject
        self._row_order = row_order
        self._postprocess = postprocess
        # The right answer: as the model gave it, with its rows in the backend's order, and after every step.
        self.original_reference = reference
        self.ordered_reference = reference
        try:
            self.reference = self.prepared(reference)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"--postprocess fails on the model's right outputs: {error!r}. Mend it."
            ) from error

    def follow_rows_of(self, backend: Calls, simulation: Calls | None, bits: int | None) -> bool:
        """Put rows in the backend's order where near ties leave it open. Say whether any may have moved."""
        if not self._row_order.line_up(backend, simulation, bits):
            return False
        self.ordered_reference = self._row_order.outputs(self.original_reference)
        self.reference = self.prepared(self.original_reference)
        return True

    def in_order(self, calls: Calls) -> Calls:
        """Take a run that is being judged through the first step alone, which any outputs can go through."""
        return self._row_order.outputs(calls, is_judged=True)

    def prepared(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """Take a run through every step. Return the postprocessed outputs, then what the model mutates.

        `is_judged` marks a run whose own order of rows is under test, so that a wrong order stays wrong.
        """
        calls = dequantized(self._subject, self._row_order.outputs(calls, is_judged=is_judged))
        if not self._postprocess:
            return self._subject.without_padding(calls)
        returned = self._subject.returned
        postprocessed = [
            [*self._postprocess(inputs, outputs[:returned]), *outputs[returned:]]
            for inputs, outputs in zip(self._subject.calls, calls, strict=True)
        ]
        return self._row_order.postprocessed(postprocessed, is_judged=is_judged)

    def prepared_if_it_fits(self, calls: Calls | None) -> Calls | None:
        """Return `prepared(calls)`, or None where there is no such run or it is unlike the reference."""
        return self.prepared(calls) if calls and self.fits(calls) else None

    def fits(self, calls: Calls) -> bool:
        """Say whether what a run returns has the reference's count, shapes and dtypes."""
        return self._structure(self.in_order(calls)) == self._structure(self.ordered_reference)

    def _structure(self, calls: Calls) -> list[tuple[int, list[tuple[tuple[int, ...], str]]]]:
        """Return, for each call, its count of tensors and the shape and dtype of each returned one."""
        returned = self._subject.returned
        return [
            (len(outputs), [(output.values.shape, output.dtype) for output in outputs[:returned]])
            for outputs in dequantized(self._subject, calls)
        ]

    def names(self) -> Sequence[str]:
        """Name what is judged: the outputs or the postprocess's arrays, then what the model mutates."""
        output_names = self._subject.output_names
        if not self._postprocess:
            return output_names
        mutated_names = output_names[self._subject.returned :]
        array_count = len(self.reference[0]) - len(mutated_names)
        return [*(f"postprocess[{position}]" for position in range(array_count)), *mutated_names]

    def nan_outputs(self) -> list[str]:
        """Name the outputs in which the model itself gives nothing but NaN, in some call."""
        calls_by_output = zip(*self.reference, strict=False)
        return [
            name
            for name, tensors in zip(self.names(), calls_by_output, strict=False)
            if any(tensor.values.size and np.isnan(tensor.values).all() for tensor in tensors)
        ]
