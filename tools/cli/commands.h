/* Each takes the arguments from its own name on, and returns the exit status. */
#pragma once

int costs_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int run_command(int argc, char **argv);
int settings_command(int argc, char **argv);
int status_command(int argc, char **argv);
int topo_command(int argc, char **argv);
