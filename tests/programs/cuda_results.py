"""Reads what the CUDA programs tell, and the launches in a report. For the tests, so it imports no PyTorch."""

import json
import re


def told(job):
    found = re.search(r"^RESULT (.*)$", job.stdout, re.M)
    assert found, job.stdout + job.stderr
    return json.loads(found[1])


def is_at(source, line):
    return (source["location"] or "").rpartition("/")[2] == line


def kernels_at(sources, line):
    return [kernel for source in sources if is_at(source, line) for kernel in source["kernels"]]


def launches(job, rank=0):
    return job.report()["ranks"][rank]["launches"]


def part_of(evidence, expected):
    return {field: evidence.get(field) for field in expected}
