/* tutti bench: starts ranks, and checks and times collectives on one or two NCCL-ABI libraries. */
#pragma once

int bench_command(int argc, char **argv);
