"""Compares Octet's token ids with those of `tokenizers` on seeded strings.

    cmake --build build --target encode_lines
    python tests/oracle/check_tokenizers.py [TOKENIZER_JSON...]

Besides the files that are named, it checks two tokenizers that it trains here, built the way
Llama 3's and Qwen's are. It exits with 1 if any string differs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from make_tokenizer_goldens import FRAGMENTS, TRAINING_TEXT, split_pattern
from tokenizers import Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).resolve().parents[2]
WORDS = " ".join(TRAINING_TEXT).split()
SPECIAL = ["<|endoftext|>", "<|user|>", "<|end|>", "<|im_start|>", "<|eot_id|>", "<s>", "</s>"]


def span(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


ALPHABETS = [
    span(0x21, 0x7E),
    "etaoinshr'ETS",
    span(0x3041, 0x3096) + span(0x30A1, 0x30FC) + "。、「」",
    span(0x4E00, 0x4FFF) + span(0x20000, 0x2000F) + span(0xF900, 0xF90F),
    span(0xFF01, 0xFF9F),
    span(0x1F300, 0x1F64F) + span(0x1F1E6, 0x1F1FF) + "\u200d\ufe0f" * 60,
    span(0x300, 0x36F) + "aeounAカは\u3099\u309a" * 8,
    span(0x1100, 0x1112) + span(0x1161, 0x1175) + span(0x11A8, 0x11C2) + span(0xAC00, 0xAC3F),
    span(0xA0, 0x17F) + span(0x410, 0x44F) + span(0x621, 0x652) + span(0x901, 0x94D),
    "0123456789",
    "0123456789.,-" + span(0x660, 0x669) + span(0xFF10, 0xFF19) + "²½Ⅷ①",
    " ",
    " \n",
    " \t\r\n\x0b\x0c\x1c\x85\u00a0\u1680\u180e\u2003\u200b\u2028\u202f\u3000",
]


def seeded_strings(count: int, seed: int) -> list[str]:
    draw = random.Random(seed)

    def piece() -> str:
        kind = draw.random()
        if kind < 0.6:
            length = draw.randint(1, 60 if draw.random() < 0.03 else 6)
            return "".join(draw.choices(draw.choice(ALPHABETS), k=length))
        if kind < 0.8:
            return " " + draw.choice(WORDS)
        return draw.choice(FRAGMENTS if kind < 0.97 else SPECIAL)

    return ["".join(piece() for _ in range(draw.randint(1, 10))) for _ in range(count)]


def trained_like(family: str, folder: Path) -> Path:
    is_llama = family == "llama3"
    tokenizer = Tokenizer(models.BPE(ignore_merges=is_llama))
    if not is_llama:
        tokenizer.normalizer = normalizers.NFC()
    words = pre.Split(split_pattern(r"\p{N}{1,3}" if is_llama else r"\p{N}"), "isolated")
    only_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre.Sequence([words, only_bytes])
    trainer = trainers.BpeTrainer(
        vocab_size=8000, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(seeded_strings(10_000, seed=0), trainer)
    tokenizer.add_special_tokens(SPECIAL)
    path = folder / f"like-{family}.json"
    tokenizer.save(str(path))
    return path


def count_differences(path: Path, texts: list[str], driver: Path) -> int:
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    ours = subprocess.check_output([driver, path], input=lines, text=True)
    theirs = Tokenizer.from_file(str(path)).encode_batch_fast(texts, add_special_tokens=False)
    differing = [
        text
        for text, line, encoding in zip(texts, ours.splitlines(), theirs, strict=True)
        if list(map(int, line.split())) != encoding.ids
    ]
    print(f"{path}: {len(differing)} of {len(texts)} strings differ")
    for text in sorted(differing, key=len)[:5]:
        print(f"  {text!a}")
    return len(differing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", type=Path)
    parser.add_argument("--strings", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--driver", type=Path, default=ROOT / "build/tests/bin/encode_lines")
    options = parser.parse_args()
    texts = seeded_strings(options.strings, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        paths = [*options.tokenizers, *(trained_like(f, Path(folder)) for f in ("llama3", "qwen"))]
        return 1 if sum(count_differences(path, texts, options.driver) for path in paths) else 0


if __name__ == "__main__":
    sys.exit(main())
