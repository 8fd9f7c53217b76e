"""The samples that stand in for --data. They show that a model lowers, and little of its accuracy."""

from importlib.util import find_spec
from pathlib import Path

from suite.core.errors import UsageError
from suite.sources.hub_source import INSTALL_EXTRA

# These were written for lowercheck. They mix praise, complaints, names, places, numbers and questions.
SENTENCES = (
    "The film starts slowly, but its last half hour is wonderful.",
    "I waited forty minutes for a cold pizza, and nobody apologised.",
    "Maria Okafor moved from Lagos to Toronto in 2019 to work for Siemens.",
    "How long does the train from Vienna to Budapest take?",
    "Water boils at a lower temperature high up in the mountains, because the air is thinner there.",
    "The battery died after two days. Do not buy this phone!",
    "Once upon a time, a fox lived at the edge of a dark forest.",
    "The Bank of England kept its interest rate at 4.5% on Thursday.",
    "What a lovely little hotel, with friendly staff and a view of the harbour.",
    "Please send me the report before Friday, so that I can read it on the plane.",
    "The plot makes no sense, and the actors look as bored as I was.",
    "Explain in one sentence why the sky is blue.",
    "Kenji Tanaka scored twice as Osaka beat Liverpool in front of 30,000 fans.",
    "Chop the onions, fry them in butter, and then add the rice.",
    "It is not the best book that she has written, though I still enjoyed it.",
    "The capital of France is Paris, which lies on the river Seine.",
)
# A question, a tab and a passage. Only half of the passages hold the answer, so a reranker has work to do.
PAIRS = (
    "Where did Maria move to?\tMaria Okafor moved from Lagos to Toronto in 2019 to work for Siemens.",
    "Why is the sky blue?\tThe shop on the corner sells blue paint, brushes and ladders.",
    "How long is the journey?\tThe train from Vienna reaches Budapest in two and a half hours.",
    "Who scored twice?\tThe match was put off until Sunday because of heavy rain.",
    "When does water boil?\tAt sea level, water boils at one hundred degrees Celsius.",
    "What do foxes eat?\tOnce upon a time, a fox lived at the edge of a dark forest.",
    "Which river runs through Paris?\tThe capital of France is Paris, which lies on the river Seine.",
    "What is the interest rate?\tChop the onions, fry them in butter, and then add the rice.",
    "Who wrote the report?\tThe report was written by Kenji Tanaka, an engineer from Osaka.",
    "How many rooms has the hotel?\tThe hotel has friendly staff and a view of the harbour.",
    "When did the battery die?\tI bought the phone on Monday, and its battery died after two days.",
    "Who directed the film?\tThe film starts slowly, but its last half hour is wonderful.",
)
# The photographs that scikit-image's wheel holds. Each is in the public domain or under CC0, but for the
# motorcycle, which is from the Middlebury stereo data set. `skimage.data` gives each one's credit.
_PHOTOS = (
    "astronaut.png", "camera.png", "chelsea.png", "coffee.png",
    "coins.png", "hubble_deep_field.jpg", "motorcycle_left.png", "rocket.jpg",
)  # fmt: skip


def photos() -> dict[str, Path]:
    """Return the photos by name. They are read as plain files, so scikit-image never downloads anything."""
    package = find_spec("skimage")
    folder = Path(package.origin).parent / "data" if package and package.origin else None
    if not (folder and all((folder / name).is_file() for name in _PHOTOS)):
        raise UsageError(
            f"the built-in photos are scikit-image's, which is missing. {INSTALL_EXTRA} Or give two images "
            "or more with --data."
        )
    return {name: folder / name for name in _PHOTOS}


def speech() -> dict[str, Path]:
    """Return the clips of speech by name. The README beside them says how they were synthesized."""
    return {file.name: file for file in sorted(Path(__file__).with_name("speech").glob("*.ogg"))}
