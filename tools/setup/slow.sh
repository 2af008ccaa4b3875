# shellcheck shell=bash
# The tests that Bazel cannot run by itself: on soft-RoCE in a guest, the models and the fuzzer.
# Sourced by test.sh.

# check NAME COMMAND...: counts the command's test cases or, if it has none, the command itself.
check() {
  local log=$PWD/.dev/$1.log before=$((passed + failed)) failures=$failed status=0
  say "running $1"
  "${@:2}" >"$log" 2>&1 || status=$?
  count_cases "$log"
  if ((status != 0)); then
    tail -n 60 "$log"
    ((failed > failures)) || failed=$((failed + 1))
  elif ((passed + failed == before)); then
    passed=$((passed + 1))
  fi
}

test_rdma() {
  local packages=(qemu-system-x86 busybox-static kmod iproute2 ibverbs-providers)
  local guest=(tests/rdma/guest.sh "$CACHE/guest" env TEST_RDMA=1 TEST_LOOPBACK=1 TUTTI_BACKEND=host
    NCCL_IB_HCA=rxe0)
  if ! want_packages "${packages[@]}" || ! apt-cache show linux-image-amd64 &>/dev/null; then
    echo "skipped: RDMA, which needs Debian on x86-64 with ${packages[*]}"
    skipped=$((skipped + 1))
    return
  fi
  "$BAZEL" build //tests:{conformance,messages}_test //tests/rdma:rdma_test //:bin //:lib
  check rdma "${guest[@]}" bazel-bin/tests/rdma/rdma_test
  check rdma-conformance "${guest[@]}" TEST_RANKS=abb bazel-bin/tests/conformance_test
  check rdma-messages "${guest[@]}" TEST_NODES=3 bazel-bin/tests/messages_test
  check rdma-proof "${guest[@]}" sh -c "bazel-bin/bundle/bin/tutti doctor --full --ranks 2 --stress 0 \
    --report /tmp/report && grep 'two nodes, RDMA., .outcome.: .passed' /tmp/report.json"
}

fuzz_frames() {
  "$1/bin/clang" -std=c11 -D_GNU_SOURCE -g -O1 -I. -Iinclude -fsanitize=fuzzer,address,undefined \
    -fno-sanitize-recover=all -o .dev/fuzz-frames tests/fuzz/frames.c multinode/{tcp/frames,rendezvous/round,tcp/keepalive}.c \
    ipc/sockets/frame.c base/{descriptors,error,log,ranks,settings,settings_syntax,settings_table,system,variables}.c &&
    .dev/fuzz-frames -seed=1 -runs=200000 -use_value_profile=1 -max_len=2048 -len_control=0 \
      -malloc_limit_mb=8 -artifact_prefix=.dev/
}

test_models() {
  if ! have spin && ! want_packages spin; then
    echo "skipped: the protocols' models, which need Spin"
    skipped=$((skipped + 1))
    return
  fi
  check models tests/model/check.sh "$(command -v spin)"
}

test_fuzzer() {
  local tools
  tools=$(conda_environment fuzzer clang=19.1.7 compiler-rt=19.1.7 libstdcxx-devel_linux-64)
  check fuzzer fuzz_frames "$tools"
}
