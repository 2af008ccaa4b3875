# shellcheck shell=bash
# Runs the tests, and counts their cases. Sourced by ./dev.

# count_cases LOG: adds up the test cases, not Bazel's targets, in passed, failed and skipped.
count_cases() {
  passed=$((passed + $(grep -c '^\[       OK \]' "$1" || true)))
  failed=$((failed + $(sed -n 's/^\[  FAILED  \].* \([0-9]*\) test(s).*/\1+/p' "$1")0))
  skipped=$((skipped + $(grep -c '^skipped: ' "$1" || true)))
  grep '^skipped: \|^nodes talk over loopback' "$1" || true
}

run_tests() {
  local events=$PWD/.dev/test-events.json before=$failed status=0 log
  "$BAZEL" test --keep_going --build_event_json_file="$events" "$@" //... || status=$?
  while read -r log; do
    count_cases "$log"
  done < <(grep '^{"id":{"testResult"' "$events" | grep -o 'file://[^"]*/test\.log' | cut -c8-)
  if ((status != 0 && failed == before)); then
    failed=$((failed + 1)) # a build error, a crash or a timeout
  fi
}

run_pytest() {
  local log=.dev/pytest.log status=0
  "$PYTHON" -m pytest -v --disable-warnings "$@" | tee $log || status=$?
  passed=$((passed + $(grep -c '::.* PASSED' $log || true)))
  skipped=$((skipped + $(grep -c '::.* SKIPPED' $log || true)))
  if ((status != 0)); then
    failed=$((failed + $(grep -c '::.* \(FAILED\|ERROR\)' $log || true) + (status > 1)))
    ((failed > 0)) || failed=1
  fi
}

# test_python [PYTEST_OPTION...]
test_python() {
  need_python
  build
  PYTHONPATH=$PWD/dist/python:$PWD/dist/examples TUTTI_BACKEND=host CUDA_VISIBLE_DEVICES='' \
    run_pytest tests/python "$@"
}

test_packages() {
  need_python
  want_packages cmake pkgconf git || true
  "$BAZEL" build //tests/sim
  TEST_OLD_CUDA=$(conda_environment cuda12 cuda-version=12.4 cuda-nvcc-impl cuda-nvtx-dev) \
  TEST_OLD_PYTHON=$(conda_environment packager python=3.10 pip)/bin/python \
  CUDA_HOME=$CUDA_HOME run_pytest tests/packages
}

test_command() {
  local passed=0 failed=0 skipped=0 disassembler
  disassembler=$(conda_environment disassembler cuda-cuobjdump=13.0 cuda-nvdisasm=13.0)
  want_packages iproute2 || say "without iproute2, tests of several nodes use loopback"
  {
    echo "test --test_env=TEST_DISASSEMBLER=$disassembler/bin"
    echo "test --test_env=TEST_SHARED=$(dirname "$PWD")/shared"
  } >>.dev/bazelrc
  if [[ ${1:-} == --all ]]; then
    run_tests
    run_tests --config=asan --build_tests_only --test_tag_filters=-slow,-no-sanitizer
    run_tests --config=tsan --build_tests_only --test_tag_filters=threads
    test_python
    source tools/setup/slow.sh
    test_rdma
    test_models
    test_fuzzer
  elif [[ ${1:-} == --packages ]]; then
    test_packages
  else
    need_python & # 5 GB to fetch, on a first run
    run_tests --test_tag_filters=-slow,-thorough
    wait
    test_python -m 'not slow'
  fi
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
