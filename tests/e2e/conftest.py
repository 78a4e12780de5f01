import pytest
from harness import Job


@pytest.fixture
def new_job(tmp_path):
    jobs = []

    def make():
        jobs.append(Job(tmp_path / f"job{len(jobs)}"))
        return jobs[-1]

    yield make
    for made in jobs:
        made.kill().temporary.cleanup()


@pytest.fixture
def job(new_job):
    return new_job()
