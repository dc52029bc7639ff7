#!/bin/sh
# Two "machines", 10.9.0.2 and 10.9.0.3, as network namespaces on a bridge at 10.9.0.1.
#
#   two-machines.sh network COMMAND...    build them, and run COMMAND beside the bridge
#   two-machines.sh [-OPTION]... HOST WORDS...    as ssh does, for mpiexec
#   two-machines.sh torchruns TORCHRUN ARGUMENTS...    run a torchrun on each
#
# `network` must run in namespaces of its own, and all of it vanishes with them.
set -eu

on() {
    host=$1
    shift
    ip netns exec "$host" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$host" "$@"
}

case $1 in
network)
    shift
    mount -t tmpfs tmpfs /run
    hostname 10.9.0.1
    ip link set lo up
    ip link add hub type bridge
    ip address add 10.9.0.1/24 dev hub
    ip link set hub up
    for number in 2 3; do
        host=10.9.0.$number
        ip netns add "$host"
        ip link add "port$number" type veth peer name eth0 netns "$host"
        ip link set "port$number" master hub up
        ip -n "$host" address add "$host/24" dev eth0
        ip -n "$host" link set eth0 up
        ip -n "$host" link set lo up
    done
    exec "$@"
    ;;
torchruns)
    torchrun=$2
    shift 2
    # torchrun never removes its log folders.
    export TMPDIR=/run
    for node in 0 1; do
        on "10.9.0.$((node + 2))" "$torchrun" --nnodes 2 --node-rank "$node" \
            --master-addr 10.9.0.2 --master-port 29500 "$@" &
    done
    wait
    ;;
*)
    while [ "${1#-}" != "$1" ]; do shift; done
    host=$1
    shift
    on "$host" sh -c "$*"
    ;;
esac
