"""What a language model wrote under --generate. The names of the fields are a stored format."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenDifference:
    """The first token at which the backend's continuation leaves the float model's."""

    # The position in the continuation, counted from 0.
    position: int
    float: str
    backend: str


@dataclass(frozen=True, slots=True, kw_only=True)
class GeneratedText:
    """One sample's prompt, and how the float model and the backend each continued it."""

    prompt: str
    float: str
    backend: str
    # None where the two continuations are the same.
    first_difference: TokenDifference | None = None
