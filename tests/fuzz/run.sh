#!/usr/bin/env bash
# Fuzzes each target (or those in ONLY) for DURATION seconds, JOBS at a time.
# Corpora, logs and failing inputs stay in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."

export CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
RUSTC_WORKSPACE_WRAPPER=$PWD/tests/fuzz/rustc.sh cargo build --release --locked --features _fuzzing --bin fuzzer
fuzzer=target/release/fuzzer
read -ra targets <<<"${ONLY:-$($fuzzer | xargs)}"
((${#targets[@]} > 0))

# Most targets write files for each input.
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

fuzz() {
    local folder=target/fuzz/$1
    mkdir -p "$folder/corpus"
    FUZZ_TARGET=$1 FUZZ_CORPUS=$folder/corpus $fuzzer "$folder/corpus" -artifact_prefix="$folder/" \
        -max_total_time="${DURATION:-30}" -max_len=16384 -timeout=60 -rss_limit_mb=1024 >"$folder/log" 2>&1 || true
}

for target in "${targets[@]}"; do
    while (($(jobs -rp | wc -l) >= ${JOBS:-1})); do wait -n; done
    echo "fuzzing $target"
    fuzz "$target" &
done
wait

status=0
for target in "${targets[@]}"; do
    log=target/fuzz/$target/log
    if grep -q '^Done [0-9]* runs' "$log"; then
        awk -v name="$target" '$2 == "DONE" { printf "%-10s %10d inputs %6d edges\n", name, substr($1, 2), $4 }' "$log"
    else
        status=1
        echo "$target FAILED; see $log, and replay with: FUZZ_TARGET=$target $fuzzer FILE"
        grep -A1 -E 'panicked|ERROR|Test unit written' "$log" || true
    fi
done
exit $status
