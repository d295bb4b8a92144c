#!/usr/bin/env bash
# Stands in for ZooKeeper's zkCli.sh: the same arguments and environment, run by `rookery cli`.
#
#   zkCli.sh [--config DIR] [-server HOSTS] [-timeout MS] [-r] [-client-configuration FILE] [COMMAND ...]
#
# The program is $ROOKERY, or `rookery` beside this script, in ../target/release or on the PATH.

ZOOBINDIR=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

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
export CLIENT_JVMFLAGS JVMFLAGS

for candidate in "$ZOOBINDIR/rookery" "$ZOOBINDIR/../target/release/rookery"; do
    [[ -n $ROOKERY || ! -x $candidate ]] || ROOKERY=$candidate
done
exec "${ROOKERY:-rookery}" cli "$@"
