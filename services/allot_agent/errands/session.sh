# Begins a session: "$@" is its program. All that is kept lies in the checkpoint folder, which follows it to any node.
kept=$ALLOT_CHECKPOINT_DIR/.session
mkdir -p "$kept"
[ -z "${ALLOT_NOTICES-}" ] || printf '%s\n' "$ALLOT_NOTICES"
unset ALLOT_NOTICES
[ -s "$kept/token" ] || (umask 077; od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > "$kept/token")

cat > "$kept/env.new" <<'END'
export VIRTUAL_ENV="$ALLOT_CHECKPOINT_DIR/.session/venv"
export PATH="$VIRTUAL_ENV/bin:$PATH"
export JUPYTER_PORT="$MASTER_PORT" JUPYTER_PORT_RETRIES=0 JUPYTER_TOKEN_FILE="$ALLOT_CHECKPOINT_DIR/.session/token"
export JUPYTER_PREFER_ENV_PATH=1
END

cat > "$kept/bashrc" <<'END'
[ ! -r ~/.bashrc ] || . ~/.bashrc
[ "${PATH%%:*}" = "$ALLOT_CHECKPOINT_DIR/.session/venv/bin" ] || . "$ALLOT_CHECKPOINT_DIR/.session/env"
HISTFILE=$ALLOT_CHECKPOINT_DIR/.session/history HISTSIZE=10000 HISTFILESIZE=10000
# Its own folder may have another path on the next node.
_allot_remember() { history -a; printf %s "${PWD#"${ALLOT_CHECKPOINT_DIR%checkpoint}"}" > "$ALLOT_CHECKPOINT_DIR/.session/folder"; }
PROMPT_COMMAND="${PROMPT_COMMAND:+$PROMPT_COMMAND
}_allot_remember"
PS1="(session $ALLOT_JOB_ID) \W \\$ "
trap exit TERM USR1 USR2
# How the last command went says nothing of the session.
trap 'exit 0' EXIT
END

# An environment for what is installed here, laid over the Python that is already there.
! command -v python3 > /dev/null || python3 - "$kept/venv" <<'END' || echo "Packages that you install may not be kept."
import importlib.util, os, pathlib, sys, venv

place = pathlib.Path(sys.argv[1])
for link in place.glob("bin/python*"):
    if link.is_symlink():
        link.unlink()
venv.create(place, symlinks=True, with_pip=not (importlib.util.find_spec("pip") or (place / "bin/pip3").exists()))
inherited = "".join(f"import site; site.addsitedir({path!r})\n" for path in sys.path if path.endswith("-packages"))
(place / "lib/python{}.{}/site-packages/inherited.pth".format(*sys.version_info)).write_text(inherited)
for name in ("pip", "pip3"):
    (place / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
    (place / "bin" / name).chmod(0o755)
before = (place / "place").read_bytes() if (place / "place").exists() else bytes(place)
for script in place.glob("bin/*") if before != bytes(place) else ():
    if script.is_file() and not script.is_symlink() and script.open("rb").read(2) == b"#!":
        script.write_bytes(script.read_bytes().replace(before, bytes(place)))
(place / "place").write_bytes(bytes(place))
END

mv "$kept/env.new" "$kept/env"
. "$kept/env"
if [ -r "$kept/folder" ]; then
    here=$PWD
    cd "$ALLOT_CHECKPOINT_DIR/.." && cd "$(cat "$kept/folder")" 2> /dev/null || cd "$here"
fi
case $* in
    bash) command -v bash > /dev/null && exec bash --rcfile "$kept/bashrc" || exec sh ;;
    *) exec "$@" ;;
esac
