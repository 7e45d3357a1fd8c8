#!/usr/bin/env bash
# Runs all of Tagger with no route out, and fails if any process addresses an IP socket.
#
#     benchmarks/network_calls.sh PHOTOS
#
# PHOTOS is a directory of 100 or more JPEGs, which is copied. The model must have been downloaded.
# Needs Linux, strace, unshare, and `tagger` on the PATH.
set -euo pipefail

if [ "$1" != --inside ]; then
    work_directory=$(mktemp -d)
    trap 'rm -rf "$work_directory"' EXIT
    cp -r "$1" "$work_directory/photos"
    # An empty cache of Tagger's own, so that the conversion is traced too.
    HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface} XDG_CACHE_HOME=$work_directory/cache \
        env -u ORT_DISABLE_TELEMETRY unshare --net --map-root-user \
        strace -f -qq --seccomp-bpf -e trace=connect,sendto,sendmsg,sendmmsg,execve -o "$work_directory/calls" \
        bash "$0" --inside "$work_directory"
    echo "$(grep -c 'execve(' "$work_directory/calls") programs started; $(grep -c AF_INET "$work_directory/calls") calls to IP addresses."
    ! grep AF_INET "$work_directory/calls"
    exit
fi

cd "$2"
run_tagger() { tagger --catalog catalog "$@"; }
run_tagger scan photos
run_tagger tags add "red kite"
run_tagger list "someone asleep on a couch"
photos=(photos/*.jpg)
run_tagger correct "${photos[@]:0:20}" --add person --remove dog
run_tagger correct "${photos[@]}" --reviewed
run_tagger train 2>&1 | grep ^Learning  # fails if there was nothing to train on
run_tagger train --deep 2>&1 | grep ^Training
run_tagger export --xmp
run_tagger export --csv annotations.csv
QT_QPA_PLATFORM=offscreen timeout 20 tagger --catalog catalog || [ $? = 124 ]
