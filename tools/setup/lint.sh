# shellcheck shell=bash
# Runs every linter over the tracked and the new files. Sourced by ./dev.

files() { git ls-files --cached --others --exclude-standard --deduplicate "$@"; }

# The include paths that Bazel gives the compiler, for clang-tidy.
include_options() {
  local folder base
  "$BAZEL" build @tutti_system//:all @tutti_testing//:all @tutti_cuda//:all 2>/dev/null
  base=$("$BAZEL" info output_base 2>/dev/null)
  printf '%s\n' -I. -Iinclude
  for folder in "$base"/external/*tutti_{cuda/include*,{system,testing}/*/include*}; do
    echo "-isystem$folder"
  done
}

lint() {
  local tools status=0 includes
  tools=$(conda_environment linters clang-tools=19.1.7 clang-19=19.1.7 buildifier=8.5.1 \
    shellcheck=0.11.0 ruff)
  local PATH=$tools/bin:$PATH
  local c=('*.c' '*.h' '*.cu' '*.cuh') starlark=('*BUILD' '*.bzl' MODULE.bazel WORKSPACE)
  if [[ $1 == --fix ]]; then
    files "${c[@]}" | xargs clang-format -i
    files "${starlark[@]}" | xargs buildifier -lint=fix
    ruff format --quiet --no-cache
  fi
  files "${c[@]}" | xargs clang-format --dry-run --Werror || status=1
  files "${starlark[@]}" | xargs buildifier -mode=check -lint=warn || status=1
  files '*.sh' dev .ci/run '*gpu-suite' | xargs shellcheck --external-sources || status=1
  { ruff check --quiet --no-cache && ruff format --quiet --no-cache --check; } || status=1
  need_python
  "$PYTHON" -m mypy --no-error-summary || status=1
  mapfile -t includes < <(include_options)
  files '*.c' | xargs -P "$(nproc)" -I{} clang-tidy --quiet {} -- -std=c11 -D_GNU_SOURCE \
    -fno-caret-diagnostics "${includes[@]}" || status=1
  ((status == 0)) || die "the linters found problems"
  say "the linters found nothing"
}
