"""Writes the Flight Recorder dumps of a made-up job in which rank 5 has stopped one op early.

Usage: dumps.py FOLDER RANKS ENTRIES

The job has only collectives, since torch's analyzer fails on most jobs with sends and receives.
Nine in ten are in tensor-parallel groups of eight ranks, and the rest in the world.
"""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

GROUP_SIZE = 8
STOPPED_RANK = 5
NAME = "#####"
"""Stands for a tensor-parallel group's name, so that the entries are pickled only once."""
MEMBERS = "#" * 64

TORCH = "/opt/venv/lib/python3.12/site-packages/torch/distributed/"
CALLERS = [
    {"name": "all_reduce", "filename": TORCH + "distributed_c10d.py", "line": 3068},
    {"name": "wrapper", "filename": TORCH + "c10d_logger.py", "line": 83},
    *(
        {"name": f"level{level}", "filename": f"/srv/job/model/part{level}.py", "line": 100 + level}
        for level in range(6)
    ),
]


def template(ranks: int, entries: int, *, is_stopped: bool) -> bytes:
    groups = [("0", "default_pg"), (NAME, "TENSOR_PARALLEL")]
    counts = [0, 0]
    records: list[dict[str, Any]] = []
    for index in range(entries - is_stopped):
        is_last = index == entries - 1
        group = 0 if is_last or index % 10 == 9 else 1
        counts[group] += 1
        created = 1_790_000_000_000_000_000 + index * 1_000_000
        records.append(
            {
                "frames": list(CALLERS),
                "record_id": index,
                "pg_id": group,
                "process_group": groups[group],
                "thread_name": "python3",
                "thread_id": "140113970852160",
                "collective_seq_id": counts[group],
                "p2p_seq_id": 0,
                "op_id": counts[group],
                "profiling_name": "nccl:all_reduce",
                "time_created_ns": created,
                "input_sizes": [[2048, 5120]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[2048, 5120]],
                "output_dtypes": ["BFloat16"],
                "state": "scheduled" if is_last else "completed",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": None if is_last else created + 500_000,
                "retired": not is_last,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    completed = [counts[0] - (not is_stopped), counts[1]]
    dump = {
        "version": "2.10",
        "pg_config": {
            name: {"name": name, "desc": description, "ranks": members}
            for (name, description), members in zip(
                groups, [str(list(range(ranks))), MEMBERS], strict=True
            )
        },
        "pg_status": {
            str(group): {
                "last_enqueued_collective": counts[group],
                "last_started_collective": -1,
                "last_completed_collective": completed[group],
            }
            for group in (0, 1)
        },
        "entries": records,
    }
    return pickle.dumps(dump, protocol=2)


def main() -> None:
    folder, ranks, entries = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    waiting, stopped = (template(ranks, entries, is_stopped=flag) for flag in (False, True))
    for rank in range(ranks):
        first = rank - rank % GROUP_SIZE
        file = folder / f"rank_{rank}"
        if rank not in (first, STOPPED_RANK):
            os.link(folder / f"rank_{first}", file)
            continue
        members = str(list(range(first, first + GROUP_SIZE))).ljust(len(MEMBERS))
        dump = stopped if rank == STOPPED_RANK else waiting
        dump = dump.replace(MEMBERS.encode(), members.encode())
        file.write_bytes(dump.replace(NAME.encode(), str(10_000 + first).encode()))


if __name__ == "__main__":
    main()
