# The functions that a case may call, and the traps that make its transcript. $ERRORS is the file behind its standard
# error, and $HARNESS is a socket on which tests/slurm/shell.py answers once a job is in a state.

_ask() { echo "$*" >&"$HARNESS"; read -r -u "$HARNESS" _answer; [ "$_answer" = yes ]; }

# ended ID...: waits until these jobs or whole arrays have ended.
ended() { for _id; do _ask ended "$_id" || return; done; }

# running ID: waits until the job runs. Its script may not have begun.
running() { _ask running "$1"; }

# appears FILE...: waits until the files exist. Jobs may call it too.
appears() {
    for _file; do
        for _ in {1..1200}; do [ -e "$_file" ] && continue 2; sleep 0.1; done
        return 1
    done
}
export -f appears

# eventually REGEX COMMAND...: repeats the command until its output matches, and prints that output.
eventually() {
    for _ in {1..40}; do _output=$("${@:2}"); [[ $_output =~ $1 ]] && break; sleep 0.5; done
    echo "$_output"
}

# show FILE...: prints each file under its name.
show() { for _file; do echo "--> $_file"; cat -- "$_file"; done; }

# batch ARGUMENT...: calls sbatch, sets $id, waits for the job's end and prints its output.
batch() { id=$(sbatch --parsable --output=.batch --open-mode=append "$@") && ended "$id" && cat .batch && rm .batch; }

# refused REGEX COMMAND...: prints the command's exit code and the part of its errors that matches, or else all of them.
# Allot goes on to give a remedy where Slurm stops, so only the words that a script might look for are compared.
refused() {
    _output=$("${@:2}" 2>&1 > /dev/null) && _code=0 || _code=$?
    [[ $_output =~ $1 ]] && _output=${BASH_REMATCH[0]}
    echo "exit $_code: $_output"
}

# values NAME...: prints these variables, and which of them are not set. Jobs may call it too.
values() { for _name; do echo "$_name=${!_name-(unset)}"; done; }
export -f values

# fields JOB NAME...: prints these fields of `scontrol show job`.
fields() { scontrol show job "$1" | grep -oE "(^| )($(IFS='|'; echo "${*:2}"))=[^ ]*" | sed 's/^ //'; }

_pass_on_errors() {
    [ -s "$ERRORS" ] || return 0
    while IFS= read -r _line || [ -n "$_line" ]; do echo "! $_line"; done < "$ERRORS"
    : > "$ERRORS"
}
trap '_status=$?; _pass_on_errors; echo "[exit $_status]"' ERR
trap _pass_on_errors DEBUG EXIT
