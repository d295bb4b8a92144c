#!/usr/bin/env bash
# Stands in for ZooKeeper's zkCli.sh: the same arguments and environment, run by `rookery cli`.
#
#   zkCli.sh [--config DIR] [-server HOSTS] [-timeout MS] [-r] [-client-configuration FILE] [COMMAND ...]
#
# The program is $ROOKERY, or `rookery` beside this script, in ../target/release or on the PATH.

ZOOBINDIR=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=scripts/zkEnv.sh
source "$ZOOBINDIR/zkEnv.sh"
exec "$ROOKERY" cli "$@"
