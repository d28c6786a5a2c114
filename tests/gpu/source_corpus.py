"""Python source files as a tokenised corpus, so that a check needs no download."""

import json
import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tokenizers import ByteLevelBPETokenizer

# No single file, such as a generated table, may weigh much in the held-out loss.
MOST_CHARACTERS = 150_000
TOKENIZER_FILES = 1000


def documents(sources: list[Path]) -> Iterator[str]:
    """Distinct files, in an order that is always the same."""
    paths = [path for source in sources for path in sorted(source.rglob("*.py"))]
    random.Random(0).shuffle(paths)
    seen = set()
    for path in paths:
        try:
            text = path.read_text(encoding="utf-8")[:MOST_CHARACTERS]
        except (OSError, UnicodeDecodeError):
            continue
        if text.strip() and text not in seen:
            seen.add(text)
            yield text


def write_corpus(sources: list[Path], vocabulary: int, length: int, rows: dict[Path, int]) -> None:
    """Writes so many rows of `length` tokens to each file. No document is in two of them."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        islice(documents(sources), TOKENIZER_FILES), vocabulary, show_progress=False
    )
    texts = documents(sources)
    for path, count in rows.items():
        ids: list[int] = []
        while len(ids) < count * length:
            if not (batch := list(islice(texts, 256))):
                sys.exit(
                    f"{path.name} has {len(ids):,} of {count * length:,} tokens; add --sources"
                )
            for encoding in tokenizer.encode_batch(batch):
                ids += encoding.ids
        with path.open("w") as file:
            for first in range(0, count * length, length):
                print(json.dumps({"input_ids": ids[first : first + length]}), file=file)
