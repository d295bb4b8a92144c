# shellcheck shell=bash
# Sourced by zkServer.sh and zkCli.sh: takes `--config DIR`, reads the environment files there, and finds $ROOKERY.

if [[ $# -gt 1 && $1 == --config ]]; then
    ZOOCFGDIR=$2
    shift 2
fi
if [[ -z $ZOOCFGDIR ]]; then
    ZOOCFGDIR=$ZOOBINDIR/../conf
    [[ -e $ZOOCFGDIR ]] || ZOOCFGDIR=$ZOOBINDIR/../etc/zookeeper
fi

for file in "$ZOOCFGDIR/zookeeper-env.sh" "$ZOOCFGDIR/java.env"; do
    # shellcheck source=/dev/null
    [[ ! -f $file ]] || source "$file"
done
export CLIENT_JVMFLAGS SERVER_JVMFLAGS JVMFLAGS

for candidate in "$ZOOBINDIR/rookery" "$ZOOBINDIR/../target/release/rookery"; do
    [[ -n $ROOKERY || ! -x $candidate ]] || ROOKERY=$candidate
done
: "${ROOKERY:=rookery}"
