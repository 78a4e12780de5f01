import pytest
from harness import line_of

pytestmark = pytest.mark.gpu

PROGRAM = "nccl_training.py"

LEGAL = ["ddp_no_sync", "ddp_join", "fsdp1", "fsdp2"]

# The name, the check, the rank to blame, the line of the backward pass, and what the report must show.
FAULTS = [
    ("ddp_logs_on_one_rank", "collective-mismatch", 1, "the backward pass", "such as `if rank == 0`"),
    ("fsdp_logs_on_one_rank", "collective-mismatch", 1, "the backward pass", "in the 1st backward pass"),
    ("skipped_backward", "deadlock", 2, "skipped_backward", "ranks 0-1 wait for rank 2 in all_reduce"),
]


@pytest.mark.parametrize(("name", "check", "culprit", "line", "shows"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_collective_in_backward_shows_the_users_line(gpu_job, name, check, culprit, line, shows):
    assert gpu_job.forked(PROGRAM, 3, name).wait().statuses == [1, 1, 1]
    assert (gpu_job.finding["check"], gpu_job.finding["culprits"]) == (check, [culprit])
    assert line_of(PROGRAM, line) in gpu_job.printed and "loss.backward()" in gpu_job.printed
    assert shows in gpu_job.prose


def gradients(job):
    return [(job.directory / f"gradients-{rank}").read_text().splitlines() for rank in range(3)]


def test_training_is_silent_and_gives_the_same_gradients(new_gpu_job):
    guarded = new_gpu_job().forked(PROGRAM, 3, *LEGAL, *(f"{fault[0]}:healthy" for fault in FAULTS))
    guarded.wait().assert_healthy()
    assert [len(lines) for lines in gradients(guarded)] == [len(LEGAL)] * 3
    assert gradients(guarded) == gradients(new_gpu_job().python(PROGRAM, 3, *LEGAL, guarded=False).wait())
