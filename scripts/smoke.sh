#!/usr/bin/env bash
# Drives a real server as an operator would: from the shell, with four-letter words and with signals.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/servers.sh

home=$(mktemp -d)
trap 'halt "$home" KILL 2>/dev/null; rm -rf "$home"' EXIT
passed=0

cat >"$home/zoo.cfg" <<END
dataDir=$home/data
clientPortAddress=127.0.0.1
clientPort=0
admin.enableServer=false
4lw.commands.whitelist=ruok, isro, mntr, conf
END

# expect STATUS TEXT COMMAND...: the command exits with that status, and its output contains the text.
expect() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    if [[ $status != "$1" || $output != *"$2"* ]]; then
        [[ ! -e $home/server.log ]] || tail -n 20 "$home/server.log" >&2
        fail "FAILED: ${*:3}"$'\n'"wanted status $1 and \"$2\", got status $status and:"$'\n'"$output"
    fi
    passed=$((passed + 1))
}

serve() {
    spawn "$home" "$home/zoo.cfg" "$@"
    await_serving "$home"
}

zk() { "$ROOKERY" cli -server "127.0.0.1:$(port_of "$home")" "$@"; }
word() { four_letter "$home" "$1"; }

command_line() {
    expect 0 "rookery server" "$ROOKERY" --help
    expect 0 "rookery " "$ROOKERY" --version
    expect 2 "unknown command" "$ROOKERY" serve
    expect 2 "cannot read" "$ROOKERY" server "$home/missing.cfg"
    expect 2 "tickTime=soon" "$ROOKERY" server "$home/zoo.cfg" -DtickTime=soon
    expect 2 "JVMFLAGS: snapCount=1" env JVMFLAGS=-Dzookeeper.snapCount=1 "$ROOKERY" server "$home/zoo.cfg"
    expect 3 "is missing" "$ROOKERY" server "$home/zoo.cfg" -D datadir.autocreate=false
}

nodes() {
    serve -D maxClientCnxn=5 -D tickTime=2500
    expect 0 "did you mean maxClientCnxns?" cat "$home/server.log"
    expect 0 "Created /app" zk create /app first
    expect 1 "Node already exists: /app" zk create /app again
    expect 0 "Created /app/job-0000000000" zk create -s /app/job-
    expect 0 "[job-0000000000]" zk ls /app
    expect 0 "dataVersion = 1" zk set -s -v 0 /app second
    expect 1 "version No is not valid" zk set -v 0 /app stale
    expect 0 "second" zk get /app
    expect 1 "Node not empty: /app" zk delete /app
    expect 0 "Created /brief" zk create -e /brief
    expect 0 "Created /private" zk create /private hidden ip:192.0.2.1:cdrwa
    expect 1 "Insufficient permission" zk get /private
}

four_letter_words() {
    expect 0 "imok" word ruok
    expect 0 "rw" word isro
    expect 0 "Mode: standalone" word srvr
    expect 0 $'zk_server_state\tstandalone' word mntr
    expect 0 "tickTime=2500" word conf
    expect 0 "not in the whitelist" word envi
}

restarts() {
    expect 1 "ERROR" "$ROOKERY" server "$home/zoo.cfg" # The data folder is in use.
    halt "$home" KILL 2>/dev/null
    serve
    expect 0 "second" zk get /app
    expect 0 "" zk deleteall /app

    local pid
    pid=$(<"$home/pid")
    halt "$home" TERM
    wait "$pid" || fail "FAILED: SIGTERM ended the server with status $?"
    serve
    expect 1 "Node does not exist: /app" zk get /app
}

for group in command_line nodes four_letter_words restarts; do
    "$group"
    echo "ok $group"
done
echo "$passed smoke checks passed"
