"""Vocabulary for generated data: English keywords of fictional events, then any number of pseudowords."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COMMON_WORDS = """today really people time good great new still think going day know love need got right week night
morning little back see make home friends thanks maybe finally always never next last best nice long""".split()  # noqa: SIM905

INTEREST_KEYWORDS = [
    "coffee espresso beans roast latte brew cafe barista grinder mug",
    "football match goal keeper league striker penalty derby coach tackle",
    "garden tomatoes seeds compost roses weeds soil pruning shed harvest",
    "python code bug compiler deploy tests commit server debugging library",
    "recipe dinner pasta garlic oven sauce baking bread soup spices",
    "running miles training pace shoes trail stretch sprint jog knees",
    "novel chapter author reading bookshop poetry plot paperback pages sequel",
    "guitar band album chords drums vinyl lyrics rehearsal bass playlist",
    "camera lens photos portrait shutter film exposure tripod print studio",
    "puppy dog leash vet kitten cat treats fetch paws shelter",
    "exam lecture essay campus homework thesis revision tutor grades seminar",
    "flight hotel passport beach luggage airport island itinerary hostel ferry",
    "movie cinema trailer director actor popcorn scene screenplay premiere cast",
    "budget savings rent mortgage salary taxes pension invoice bills loan",
    "bicycle pedals helmet commute gears saddle tyre lane climb brakes",
    "chess puzzle opening gambit board rook endgame bishop checkmate blitz",
]

EVENT_KEYWORDS = [
    "blackout outage power grid substation candles generator electricity",
    "comet telescope tail skywatchers nucleus observatory streak orbit",
    "flood river sandbags evacuation levee overflow rescue downpour",
    "strike transit drivers picket union walkout buses stranded",
    "whale harbour humpback calf breach pier spotted lifeboat",
    "resignation mayor scandal council bribery inquiry cityhall deputy",
    "wildfire smoke firefighters ridge blaze ash containment embers",
    "recall lettuce contamination supermarket batch salmonella refund shelves",
    "jackpot lottery winner ticket millions numbers syndicate draw",
    "bridge collapse girder engineers detour inspection span rubble",
    "blizzard snowdrifts ploughs whiteout frostbite sledges icicles closures",
    "heist museum painting stolen gallery thieves alarm masterpiece",
    "aurora northern glow solar magnetic violet shimmering horizon",
    "carnival parade floats costumes confetti samba masks procession",
    "sinkhole crater asphalt swallowed cordon geologists cavity pavement",
    "panda cub zoo newborn keepers bamboo enclosure twins",
]

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def generate_pseudowords(first: int, count: int) -> list[str]:
    """The distinct words with indices `first` to `first + count - 1`, each of three or four syllables."""
    base = len(_SYLLABLES)
    words = []
    for index in range(first, first + count):
        high_digit, remainder = divmod(index, base**3)
        remainder = (
            remainder * 104_729 % base**3
        )  # a prime, so that consecutive indices give dissimilar words
        digits = [
            remainder % base,
            remainder // base % base,
            remainder // base**2,
            *([high_digit] if high_digit else []),
        ]
        words.append("".join(_SYLLABLES[digit] for digit in digits) + "n")
    return words


def build_word_lists(keyword_lists: list[str], count: int, size: int, first: int) -> list[list[str]]:
    """`count` lists of `size` words: first `keyword_lists`, then pseudowords with indices from `first`."""
    return [
        keyword_lists[i].split() if i < len(keyword_lists) else generate_pseudowords(first + i * size, size)
        for i in range(count)
    ]


def sample_zipf(
    rng: np.random.Generator, ranks: int | np.ndarray, size: int, offset: float = 1.0
) -> np.ndarray:
    """Draw `size` values from `range(ranks)`, with probability proportional to 1 / (rank + offset)."""
    return (offset * (1 + ranks / offset) ** rng.random(size) - offset).astype(np.int64)


def format_prefixed_ids(prefix: str, indices: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(indices).cast(pa.string()), "")
