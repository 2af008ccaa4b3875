/* Remarks on the variables that are set but that the library does not read. */
#pragma once

/* Warns of each unknown TUTTI_ name, with the nearest known one, and lists NCCL's at INFO. */
void tutti_environment_review(void);
