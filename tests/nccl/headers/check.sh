#!/usr/bin/env bash
# Holds Tutti's device structs to NCCL's own headers, with one case for each release.
#
# usage: check.sh HEADERS LIBRARIES SIMULATOR OPTION...
#   HEADERS has a folder for each release, and the options find CUDA's headers.
set -uo pipefail
here=$(dirname "$0")
program=$(mktemp)
trap 'rm -f "$program"' EXIT
failed=0
for folder in "$1"/*/; do
  release=$(basename "$folder")
  if g++ -std=c++17 -w -I"$folder" "${@:4}" -o "$program" "$here/fields.cc" \
    "$2/libnccl.so.2" "$3/libcuda.so.1" -Wl,-rpath-link,"$2" &&
    LD_LIBRARY_PATH=$2:$3 SIM_MACHINE=hgx NCCL_SOCKET_IFNAME=lo timeout 120 "$program"; then
    echo "[       OK ] NCCL $release"
  else
    echo "[  FAILED  ] NCCL $release: 1 test(s)"
    failed=1
  fi
done
exit $failed
