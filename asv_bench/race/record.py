"""The record of a race: one machine, one set of libraries, and a result for each job."""

import datetime
import hashlib
import importlib.metadata
import json
import platform
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from asv_bench.race.jobs import EVERY_JOB

ROOT = Path(__file__).parents[2]
# What a result depends on. A commit to any other folder leaves it current.
SOURCES = ("fastml", "kernels", "asv_bench")


class Machine(NamedTuple):
    cpu: str
    cores: int
    versions: dict[str, str]

    @classmethod
    def here(cls):
        from asv.util import get_cpu_info
        from llvmlite.binding import get_host_cpu_name

        from fastml_kernels.runtime.thread_limits import default_threads

        peers = {peer.distribution for job in EVERY_JOB.values() for peer in job.peers}
        versions = {"Python": platform.python_version()}
        for name in ["numba", "numpy", *sorted(peers, key=str.lower)]:
            with suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        # A cloud's CPUs of several generations may have one brand name.
        return cls(f"{get_cpu_info()} ({get_host_cpu_name()})", default_threads(), versions)

    def differences(self, other):
        """Return each way in which the other is not this one, as in "cores: 2, not 4"."""
        ours, theirs = ({"CPU": m.cpu, "cores": m.cores, **m.versions} for m in (self, other))
        return [
            f"{key}: {ours.get(key, 'none')}, not {theirs.get(key, 'none')}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


class Result(NamedTuple):
    """One job's figures, by contestant."""

    commit: str
    date: str
    seconds: dict[str, float]
    quality: dict[str, float]

    @classmethod
    def today(cls, commit, seconds, quality):
        """Return it with no more digits than mean anything."""
        return cls(
            commit,
            datetime.date.today().isoformat(),
            {name: float(f"{value:.5g}") for name, value in seconds.items()},
            {name: float(f"{value:.7g}") for name, value in quality.items()},
        )


class Record(NamedTuple):
    machine: Machine
    results: dict[str, Result]

    @classmethod
    def read(cls, path):
        content = json.loads(path.read_text("utf-8"))
        results = {job: Result(**result) for job, result in content["results"].items()}
        return cls(Machine(**content["machine"]), results)

    @classmethod
    def resume(cls, path, machine):
        """Return the record that this machine began in the file, or else a new one."""
        if not path.exists():
            return cls(machine, {})
        record = cls.read(path)
        if differences := record.machine.differences(machine):
            raise ValueError(
                f"{path} is from another machine or other libraries ({'; '.join(differences)}). "
                "Delete it, or name another file with --record."
            )
        return record

    def write(self, path):
        """Write a line for each job, in one step, so that Ctrl-C spoils nothing."""
        machine = json.dumps(self.machine._asdict())
        results = ",\n".join(
            f"{json.dumps(job)}: {json.dumps(result._asdict())}"
            for job, result in sorted(self.results.items())
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(".tmp")
        temporary.write_text(f'{{"machine": {machine},\n"results": {{\n{results}\n}}}}\n', "utf-8")
        temporary.replace(path)

    def has(self, job, commit):
        return job in self.results and self.results[job].commit == commit


def current_commit():
    """Return the last commit to the sources. Uncommitted edits add a + and their digest."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments, "--", *SOURCES], cwd=ROOT)

    commit, edits = git("log", "-1", "--format=%H").decode()[:7], git("diff", "HEAD")
    return f"{commit}+{hashlib.sha256(edits).hexdigest()[:4]}" if edits else commit
