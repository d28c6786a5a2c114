"""Writes the Parquet files that the data tests read, with pyarrow.

python tests/oracle/make_parquet_goldens.py
"""

import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

GOLDEN = Path(__file__).resolve().parents[1] / "worker" / "data" / "golden"


def main() -> None:
    GOLDEN.mkdir(exist_ok=True)
    count = 600
    numbers = [None if i == 400 else str(i) for i in range(count)]
    text = pa.table(
        {
            "Text": pa.array(numbers, pa.large_string()),
            "day": [datetime.date(2020, 1, 1)] * count,
            "image": [b"\xff\x00"] * count,
        }
    )
    pq.write_table(text, GOLDEN / "text.parquet", row_group_size=290, compression="zstd")

    tokens = pa.table(
        {
            "input_ids": pa.array([[5, 6, 2], [128000, 7]], pa.list_(pa.int32())),
            "labels": pa.array([[-100, 6, 2], [-100, 7]], pa.large_list(pa.int64())),
            "attention_mask": pa.array([[1, 1, 1], [1, 1]], pa.list_(pa.int8())),
        }
    )
    pq.write_table(tokens, GOLDEN / "tokens.parquet", compression="gzip")

    messages = [
        {"role": "user", "content": 'caf\u00e9 "x"\n'},
        {"role": "assistant", "tool_calls": [{"name": "f", "weight": 0.5}]},
    ]
    nested = pa.table(
        {
            "messages": [messages],
            "kind": pa.array(["chat"]).dictionary_encode(),
            "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.uint16())),
            "tools": pa.array(['[{"z": 1, "a": true}]'], pa.json_()),
        }
    )
    pq.write_table(nested, GOLDEN / "nested.parquet")


if __name__ == "__main__":
    main()
