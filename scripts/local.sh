#!/usr/bin/env bash
# The background servers of `make start` and `make ensemble`, with their state under ./local.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."
source scripts/servers.sh

# The status page, if the server could open its port.
page_of() { sed -n '/INFO.*status page/{s/.* at /, /p;q;}' "$1/server.log"; }

describe() {
    local name=${1#local/}
    if is_running "$1"; then
        echo "$name: $(mode_of "$1" || echo "not serving"), 127.0.0.1:$(port_of "$1"), pid $(<"$1/pid")$(page_of "$1")"
    else
        echo "$name: has exited; see $1/server.log"
        return 1
    fi
}

start() {
    is_running local/server || spawn local/server -D "clientPort=${PORT:-2181}"
    await_serving local/server
    describe local/server
}

# write_member ID: keeps an existing zoo.cfg, which the user or a reconfig may have changed.
write_member() {
    local folder=local/member$1 base=${PORT:-2191} peer
    mkdir -p "$folder/data"
    [[ ! -e $folder/zoo.cfg ]] || return 0
    echo "$1" >"$folder/data/myid"
    {
        echo "dataDir=$folder/data"
        echo "4lw.commands.whitelist=*"
        echo "admin.serverAddress=127.0.0.1"
        echo "admin.serverPort=$((base + 40 + $1 - 1))"
        for peer in 0 1 2; do
            echo "server.$((peer + 1))=127.0.0.1:$((base + 10 + peer)):$((base + 20 + peer));127.0.0.1:$((base + peer))"
        done
    } >"$folder/zoo.cfg"
}

ensemble() {
    local id
    for id in 1 2 3; do
        write_member "$id"
        is_running "local/member$id" || spawn "local/member$id" "local/member$id/zoo.cfg"
    done
    for id in 1 2 3; do
        await_serving "local/member$id"
        describe "local/member$id"
    done
}

stop() {
    local pid_file
    for pid_file in local/*/pid; do
        halt "${pid_file%/pid}"
        echo "$(basename "${pid_file%/pid}"): stopped"
    done
}

status() {
    local pid_files=(local/*/pid) pid_file code=0
    ((${#pid_files[@]})) || fail "No server runs in the background: try make start or make ensemble."
    for pid_file in "${pid_files[@]}"; do
        describe "${pid_file%/pid}" || code=1
    done
    return "$code"
}

logs() {
    local files=(local/*/server.log)
    ((${#files[@]})) || fail "There is no log yet: try make start or make ensemble."
    exec tail -n 20 -F "${files[@]}"
}

case ${1-} in
start | ensemble | stop | status | logs) "$1" ;;
*) fail "Usage: $0 start|ensemble|stop|status|logs" ;;
esac
