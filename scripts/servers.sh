# shellcheck shell=bash
# Functions for servers in the background. Each server has a folder, which holds its log and its pid.

ROOKERY=${ROOKERY:-target/release/rookery}

fail() {
    echo "$*" >&2
    exit 1
}

# eventually SECONDS COMMAND...: repeats the command until it succeeds.
eventually() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}

# spawn FOLDER ARGUMENT...: starts `rookery server`. The last run's log becomes server.log.1.
spawn() {
    mkdir -p "$1"
    [[ ! -e $1/server.log ]] || mv "$1/server.log" "$1/server.log.1"
    : >"$1/server.log"
    nohup "$ROOKERY" server "${@:2}" >>"$1/server.log" 2>&1 </dev/null &
    echo $! >"$1/pid"
    # Until it has become the server, the new process is a copy of this shell.
    eventually 10 has_begun "$1"
}

has_begun() { is_running "$1" || [[ -s $1/server.log ]]; }

# A pid may have been reused since the file was written, so the command line must match too.
is_running() {
    [[ -e $1/pid && $(ps -ww -o args= -p "$(<"$1/pid")") == *rookery*" server"* ]]
}

is_stopped() { ! is_running "$1"; }

# The client port that the server says it has opened.
port_of() {
    sed -n '/INFO.*clients/s/.*127\.0\.0\.1:\([0-9][0-9]*\).*/\1/p' "$1/server.log" | head -n 1 | grep .
}

# four_letter FOLDER WORD: prints the server's answer.
four_letter() (
    port=$(port_of "$1") && exec 3<>"/dev/tcp/127.0.0.1/$port" || exit
    printf %s "$2" >&3
    IFS= read -r -d '' -t 5 answer <&3 || true
    printf %s "${answer-}"
)

# standalone, leader, follower or observer; fails while the server is not serving.
mode_of() {
    four_letter "$1" srvr 2>/dev/null | sed -n 's/^Mode: //p' | grep .
}

has_settled() { is_stopped "$1" || mode_of "$1" >/dev/null; }

await_serving() {
    eventually 60 has_settled "$1" && is_running "$1" && return
    tail -n 20 "$1/server.log" >&2
    fail "The server in $1 did not start."
}

# halt FOLDER [SIGNAL]
halt() {
    if is_running "$1"; then
        kill "-${2:-TERM}" "$(<"$1/pid")"
        eventually 10 is_stopped "$1" || fail "The server in $1 did not stop."
    fi
    rm -f "$1/pid"
}
