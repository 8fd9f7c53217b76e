"""The task of a model that writes down speech in one pass, by connectionist temporal classification (CTC)."""

from suite.sources.pretrained.inputs import ProcessedSample
from suite.sources.pretrained.task import NamedOutputs, SampleTask


class Transcripts(SampleTask):
    """The text that the model's own tokenizer makes of the likeliest token in each frame."""

    name = "transcripts"
    empty_answer = "transcript"

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> str:
        # A CTC tokenizer merges repeated tokens, and drops the blanks between them.
        text = self.pretrained.tokenizer.decode(outputs["logits"][0].argmax(-1).tolist())
        return " ".join(text.split())

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        return self.answer(sample, outputs) or "no transcript"
