import pytest
from gpu import GpuJob
from harness import Job
from nodes import Cluster
from slurm_lab import Lab, SlurmJob


def pytest_collection_modifyitems(config, items):
    for marker in ("rebuild", "long"):
        if marker not in config.option.markexpr:
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture
def new_job(tmp_path):
    jobs = []

    def make(kind=Job):
        jobs.append(kind(tmp_path / f"job{len(jobs)}"))
        return jobs[-1]

    yield make
    for made in jobs:
        made.kill().temporary.cleanup()


@pytest.fixture
def job(new_job):
    return new_job()


@pytest.fixture
def new_gpu_job(new_job):
    return lambda: new_job(GpuJob)


@pytest.fixture
def gpu_job(new_gpu_job):
    return new_gpu_job()


@pytest.fixture
def new_kernel(new_job):
    # A GPU's machine may have no Jupyter.
    pytest.importorskip("nbclient")
    from notebook import Kernel

    kernels = []

    def make(kind=Job, **options):
        kernels.append(Kernel(new_job(kind), **options))
        return kernels[-1]

    yield make
    for made in kernels:
        made.close()


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    made = Lab(tmp_path_factory.getbasetemp())
    yield made
    made.close()


@pytest.fixture
def slurm_job(lab, new_job):
    made = new_job(SlurmJob)
    made.lab = lab
    yield made
    lab.ask("scancel", "--quiet", "--user=root")
    made.kill()
    lab.await_idle()


@pytest.fixture
def cluster(new_job):
    return lambda *layout: Cluster(new_job, layout)


@pytest.fixture(params=["gloo", pytest.param("nccl", marks=pytest.mark.gpu)])
def either_cluster(request, new_job):
    def make(*layout):
        made = Cluster(new_job, layout, Job if request.param == "gloo" else GpuJob)
        made.variables["BACKEND"] = request.param
        return made

    return make
