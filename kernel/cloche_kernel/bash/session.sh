# shellcheck shell=bash
# The shell's side of the Bash kernel. The driver passes two paths: the file that holds each request, and the file
# for the shell's state, from which it starts another shell when this one ends.
# Descriptor 210 says that a request is there, and 211 takes each cell's status.

__cloche_request=$1
__cloche_state=$2
__cloche_code=
__cloche_in_cell=
declare -A __cloche_overridden=()
set --
exec 212>&1 213>&2
shopt -s expand_aliases

# The request calls this for each variable that holds for one run.
__cloche_override() {
  # A leading = tells an empty value from none.
  __cloche_overridden[$1]=${!1+=}${!1-}
  builtin export "$1=$2"
}

__cloche_save_state() {
  builtin local __cloche_name __cloche_names
  # What a script sets for itself must not end or clutter later cells.
  builtin set +o errexit +o nounset +o xtrace +o verbose +o pipefail +o errtrace
  builtin trap - ERR
  for __cloche_name in "${!__cloche_overridden[@]}"; do
    if [[ ${__cloche_overridden[$__cloche_name]} ]]; then
      builtin export "$__cloche_name=${__cloche_overridden[$__cloche_name]#=}"
    else
      builtin unset -v "$__cloche_name"
    fi
  done
  __cloche_overridden=()

  builtin compgen -v >|"$__cloche_state"
  builtin mapfile -t __cloche_names <"$__cloche_state"
  {
    builtin printf 'builtin cd -- %q\n' "$PWD"
    builtin shopt -p
    builtin umask -p
    for __cloche_name in "${__cloche_names[@]}"; do
      case $__cloche_name in
        __cloche_* | BASH | BASH_* | BASHOPTS | BASHPID | EPOCHREALTIME | EPOCHSECONDS | FUNCNAME | HISTCMD | LINENO) ;;
        _ | DIRSTACK | EUID | GROUPS | PIPESTATUS | PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SRANDOM | UID) ;;
        *) builtin declare -p "$__cloche_name" ;;
      esac
    done
    builtin declare -f
    builtin alias -p
    builtin printf '# complete\n'
  } >|"$__cloche_state"
}

__cloche_set_traps() {
  builtin trap '{ __cloche_save_state; } 2>/dev/null' EXIT
  # Leaving the shell is the only way to abandon a cell from any depth of functions and loops.
  builtin trap '[[ -z $__cloche_in_cell ]] || { builtin trap "" INT; builtin exit 130; }' INT
}

# Answers for the cell that has just ended, and waits for the next.
__cloche_next_cell() {
  builtin local __cloche_status=$?
  __cloche_in_cell=
  __cloche_set_traps
  __cloche_save_state
  builtin printf '%d\n' "$__cloche_status" >&211
  TMOUT='' builtin read -r -u 210 _ || builtin exit
  # shellcheck source=/dev/null
  builtin source "$__cloche_request"
  __cloche_in_cell=yes
}
