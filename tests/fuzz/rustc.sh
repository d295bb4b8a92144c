#!/bin/sh
# Cargo runs this for Rookery's own code alone, so the dependencies of the release build are reused.
# It adds the counters that guide libFuzzer, and the checks of a debug build.
case "$*" in
*"--crate-name rookery"* | *"--crate-name fuzzer"*)
    exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Coverflow-checks \
        -Copt-level=1 -Cincremental=target/fuzz/incremental
    ;;
*) exec "$@" ;;
esac
