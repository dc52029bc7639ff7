"""Runs exported programs, given as FILE RANKS pairs, with torch imported only once."""

import os
import runpy
import socket
import sys

import torch.distributed  # noqa: F401

for file, ranks in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ["MASTER_PORT"] = str(probe.getsockname()[1])
    for rank in range(int(ranks)):
        if os.fork() == 0:
            os.environ["RANK"] = str(rank)
            try:
                runpy.run_path(file, run_name="__main__")
            except SystemExit as end:
                os._exit(end.code)
            os._exit(99)
    codes = sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(int(ranks)))
    print(f"{os.path.basename(file)} exits {codes}", flush=True)
