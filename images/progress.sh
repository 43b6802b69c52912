# shellcheck shell=bash
# Shows on stderr how a background job is getting on, from its log, in which a line "==> TEXT" begins a step.

# Usage: show_progress PID LOG. Returns when the job has ended. A terminal also gets the log's latest line, live.
show_progress() {
  local pid=$1 log=$2 started=$SECONDS shown=0 running=true steps latest erase='' width=80
  if [[ -t 2 && ${TERM:-dumb} != dumb ]]; then
    erase=$'\r\e[K'
    width=$(tput cols) || width=80
  fi
  while $running; do
    kill -0 "$pid" 2>/dev/null || running=false
    mapfile -t steps < <(sed -n 's/^==> //p' "$log")
    for (( ; shown < ${#steps[@]}; shown++)); do
      printf '%s%4d s  %s\n' "$erase" $((SECONDS - started)) "${steps[shown]}" >&2
    done
    if [[ -n $erase ]]; then
      latest=$(tail -n 1 "$log" | sed 's/^==> .*/.../' | tr -d -c '[:print:]')
      printf '%s%4d s  \e[2m%s\e[0m' "$erase" $((SECONDS - started)) "${latest:0:width-10}" >&2
    fi
    ! $running || sleep 0.5
  done
  printf '%s' "$erase" >&2
}
