"""torchrun, as a program that the fork server can start."""

from torch.distributed.run import main

main()
