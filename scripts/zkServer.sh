#!/usr/bin/env bash
# Stands in for ZooKeeper's zkServer.sh: the same verbs and environment, run by `rookery server`.
#
#   zkServer.sh [--config DIR] start|start-foreground|stop|restart|status|version|print-cmd [CONFIG FILE]
#
# The program is $ROOKERY, or `rookery` beside this script, in ../target/release or on the PATH.

ZOOBINDIR=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=scripts/zkEnv.sh
source "$ZOOBINDIR/zkEnv.sh"
verb=$1

ZOOCFG=${2:-${ZOOCFG:-zoo.cfg}}
[[ $ZOOCFG == */* || (-n $2 && ! -f $ZOOCFGDIR/$2) ]] || ZOOCFG=$ZOOCFGDIR/$ZOOCFG

# The last value of a key in zoo.cfg, or in the file named second.
setting() {
    sed -n -e $'1s/^\xef\xbb\xbf//' -e 's/[[:space:]]*$//' \
        -e "s/^[[:space:]]*${1}[[:space:]]*[=:[:space:]][[:space:]]*//p" "${2:-$ZOOCFG}" | tail -n 1
}

# A process that has ended but has not been reaped counts as gone.
is_running() {
    kill -0 "$1" 2>/dev/null && [[ $(ps -o stat= -p "$1" 2>/dev/null) != Z* ]]
}

fail() {
    echo "$1"
    exit 1
}

start() {
    echo -n "Starting zookeeper ... "
    local pid
    if [[ -f $ZOOPIDFILE ]] && pid=$(<"$ZOOPIDFILE") && is_running "$pid"; then
        fail "already running as process $pid."
    fi
    if [[ -n $ZOO_DATADIR_AUTOCREATE_DISABLE && ! -d $data_dir ]]; then
        fail "ZooKeeper data directory is missing at $data_dir fix the path or run initialize"
    fi
    mkdir -p "$ZOO_LOG_DIR" "$(dirname "$ZOOPIDFILE")"
    nohup "${command[@]}" >>"$log" 2>&1 </dev/null &
    pid=$!
    echo -n $pid >"$ZOOPIDFILE" || { kill $pid; fail "FAILED TO WRITE PID"; }
    sleep 1
    if ! is_running $pid; then
        rm -f "$ZOOPIDFILE"
        tail -n 1 "$log" >&2
        fail "FAILED TO START"
    fi
    echo STARTED
}

# The server is gone within five seconds of the signal, so this can wait for it.
stop() {
    echo -n "Stopping zookeeper ... "
    if [[ ! -f $ZOOPIDFILE ]]; then
        echo "no zookeeper to stop (could not find file $ZOOPIDFILE)"
        return
    fi
    local pid tries=100
    pid=$(<"$ZOOPIDFILE")
    kill "$pid"
    while is_running "$pid"; do
        ((tries--)) || fail "FAILED TO STOP"
        sleep 0.1
    done
    rm -f "$ZOOPIDFILE"
    echo STOPPED
}

status() {
    local host port is_secure=false own table
    host=$(setting clientPortAddress)
    port=$(setting clientPort)
    if [[ -z $port && -f $data_dir/myid ]]; then
        own=$(setting "server\.$(tr -dc 0-9 <"$data_dir/myid")" "$(setting dynamicConfigFile)")
        [[ $own == *\;* ]] && own=${own##*;} && port=${own##*:} && [[ $own == *:* ]] && host=${own%:*}
    fi
    if [[ -z $port ]]; then
        host=$(setting secureClientPortAddress) port=$(setting secureClientPort) is_secure=true
    fi
    [[ -n $port ]] || fail "Unable to find either secure or unsecure client port in any configs. Terminating."
    [[ -n $host && $host != 0.0.0.0 ]] || host=localhost
    echo "Client port found: $port. Client address: $host. Client SSL: $is_secure."
    [[ $host != *:* || $host == \[* ]] || host=[$host]
    table=$(CLIENT_JVMFLAGS="$CLIENT_JVMFLAGS -Dzookeeper.client.secure=$is_secure" "$ROOKERY" status "$host:$port")
    read -r _ mode _ <<<"${table##*$'\n'}"
    [[ -n $mode && $mode != - ]] || fail "Error contacting service. It is probably not running."
    echo "Mode: $mode"
}

case $verb in
version)
    version=$("$ROOKERY" cli version) && echo "ZooKeeper, version ${version##* }"
    exit
    ;;
start | start-foreground | stop | restart | status | print-cmd) ;;
*)
    echo "Usage: $0 [--config <conf-dir>] {start|start-foreground|stop|version|restart|status|print-cmd}" >&2
    exit 1
    ;;
esac

echo "Using config: $ZOOCFG" >&2
[[ -r $ZOOCFG ]] || fail "Cannot read $ZOOCFG: name its folder with --config or ZOOCFGDIR."
data_dir=$(setting dataDir)
: "${ZOOPIDFILE:=$data_dir/zookeeper_server.pid}" "${ZOO_LOG_DIR:=$ZOOBINDIR/../logs}"
log=$ZOO_LOG_DIR/zookeeper-$USER-server-$HOSTNAME.out
command=("$ROOKERY" server "$ZOOCFG")
[[ -z $ZOO_DATADIR_AUTOCREATE_DISABLE ]] || command+=(-D datadir.autocreate=false)

case $verb in
start) start ;;
start-foreground) if [[ -n $ZOO_NOEXEC ]]; then "${command[@]}"; else exec "${command[@]}"; fi ;;
stop) stop ;;
restart) stop && start ;;
status) status ;;
print-cmd) echo "${command[*]@Q} >> ${log@Q} 2>&1 < /dev/null" ;;
esac
