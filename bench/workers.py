"""Processes that each compile one variant of one model. They all compile at once, and are then timed one at a time."""

import contextlib
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

Report = dict[str, Any]


class Worker:
    """A process that holds one variant of one model. Its answers, or its failure, collect in `report`."""

    def __init__(self, serve: Callable[..., None], name: str, variant: str, options: Namespace) -> None:
        self.label = f"{name:14}{variant:8}"
        self.report: Report = {"model": name, "variant": variant}
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.connection, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(name, variant, options, other_end))
        self.process.start()
        other_end.close()

    def receive(self, seconds: float) -> bool:
        """Waits for an answer, and returns whether the worker is still well."""
        try:
            self.report |= self.connection.recv() if self.connection.poll(seconds) else {"error": "out of time"}
        except (EOFError, OSError):
            self.report["error"] = "the process died"
        if "error" in self.report:
            print(f"{self.label} failed: {self.report['error']}", flush=True)
            self.process.kill()
        return "error" not in self.report

    def send(self, request: str) -> None:
        with contextlib.suppress(OSError):  # If the process has died, `receive` says so.
            self.connection.send(request)

    def ask(self, request: str, seconds: float) -> bool:
        if "error" in self.report:
            return False
        self.send(request)
        return self.receive(seconds)


def stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.send("exit")
    end = time.monotonic() + 5
    for worker in workers:
        worker.process.join(max(0, end - time.monotonic()))
        worker.process.kill()


def wait_until_ready(workers: list[Worker], seconds: float) -> None:
    start = time.monotonic()
    compiling: dict[Any, Worker] = {worker.connection: worker for worker in workers}
    while compiling:
        ready = wait(list(compiling), start + seconds - time.monotonic())
        for worker in map(compiling.pop, ready or list(compiling)):
            if worker.receive(0):
                print(f"{worker.label} is ready after {time.monotonic() - start:.0f} s", flush=True)
