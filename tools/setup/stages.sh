# shellcheck shell=bash
# Runs named stages, times them and adds up their test cases. Sourced by ./dev.
#
# A lane is a function that runs stages one after another, and lanes run side by side. They are
# separate processes, so each stage leaves its output and its result in files under $STAGES.

STAGES=$PWD/.dev/stages

begin_stages() {
  rm -rf "$STAGES"
  mkdir -p "$STAGES"
  say "each stage's output goes to ${STAGES#"$PWD"/}/NAME.log"
}

# add_cases PASSED FAILED SKIPPED: to the counts of the current stage.
add_cases() { echo "$*" >>"$STAGES/$STAGE.cases"; }

# stage NAME COMMAND...: a command that fails counts as one failed case, unless it has added some.
# The lane goes on either way. Call it outside `if`, `&&` and `||`, which would turn off `set -e`.
stage() {
  local STAGE=$1 start=$SECONDS log=$STAGES/$1.log status passed failed skipped outcome=passed
  say "$STAGE: started at $start s"
  add_cases 0 0 0
  set +e
  (
    set -e
    "${@:2}"
  ) >"$log" 2>&1
  status=$?
  set -e
  read -r passed failed skipped < <(sum_cases "$STAGES/$STAGE.cases")
  ((status == 0 || failed > 0)) || failed=1
  ((failed == 0)) || outcome=FAILED
  {
    flock 9 # so that two lanes do not mix their output
    say "$STAGE: $outcome in $((SECONDS - start)) s"
    if ((failed > 0)); then
      cat "$log"
    else
      grep '^skipped: \|^SKIPPED \|^nodes talk over loopback' "$log" | uniq || true
    fi
    echo "$passed $failed $skipped $STAGE $start $((SECONDS - start))" >&9
  } 9>>"$STAGES/results"
}

# sum_cases FILE: the sums of its first three columns.
sum_cases() { awk '{ a += $1; b += $2; c += $3 } END { print a, b, c }' "$1"; }

has_passed() { grep -q "^[0-9]* 0 [0-9]* $1 " "$STAGES/results"; }

# side_by_side LANE...: returns once all have ended. A lane that breaks off counts as a failure.
side_by_side() {
  local lane
  local -A groups
  # Without job control, bash would start the lanes with SIGINT ignored. With it each lane is a
  # process group of its own, to which this shell must pass signals on.
  set -m
  for lane; do
    "$lane" </dev/null &
    groups[$lane]=$!
  done
  set +m
  trap 'kill -- "${groups[@]/#/-}" 2>/dev/null || true; exit 130' HUP INT TERM
  for lane; do
    wait "${groups[$lane]}" || echo "0 1 0 $lane $SECONDS 0" >>"$STAGES/results"
  done
  trap - HUP INT TERM
}

# Prints the table of times and the closing line. Fails if any stage has.
end_stages() {
  local passed failed skipped
  printf '\n%-18s %8s %8s %7s %7s %7s\n' stage start/s time/s passed failed skipped
  sort -s -n -k5,5 "$STAGES/results" |
    awk '{ printf "%-18s %8d %8d %7d %7d %7d\n", $4, $5, $6, $1, $2, $3 }'
  printf '%-18s %17d\n\n' total "$SECONDS"
  read -r passed failed skipped < <(sum_cases "$STAGES/results")
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
