#!/usr/bin/env bash
# Run every GPU test, then every GPU speed benchmark. This needs no network, no real data and no ITK.
# Usage: [OUT=DIRECTORY] benchmarks/gpu.sh [list | PART ...]. Each part has a timeout of under ten minutes.
# Start with the part "quick", which checks the commands and every bundle's step in five minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
output_directory=${OUT:-runs/gpu}
timeout_seconds=580

parts=(quick tests)
for config_path in bundles/*/configs/train.json; do
  parts+=("learn-$(cut -d/ -f2 <<<"$config_path")")
done
parts+=(training-{brats_mgf,lits_mimo_fan,bus_attention_unet,isic_attention_unet,auto_seg} memory inference losses)

run_module() {
  timeout "$timeout_seconds" python -m "$@"
}

run_part() {
  local part=$1
  local bundle=${part#*-}
  case $part in
    quick) run_module benchmarks.quick --log_dir "$output_directory/quick" ;;
    tests) run_module pytest -q tests/gpu -k "not learns_on_the_fast_path" ;;
    learn-*) run_module pytest -q tests/gpu -k "learns_on_the_fast_path and $bundle" ;;
    training-*) run_module benchmarks training --bundles "$bundle" ;;
    memory) run_module benchmarks memory --compile false ;;
    *) run_module benchmarks "$part" ;;
  esac
}

if [ "${1:-}" = list ]; then
  printf '%s\n' "${parts[@]}"
  exit
fi
for part in "$@"; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then
    echo "Unknown part '$part'. Choose from: ${parts[*]}" >&2
    exit 2
  fi
done
python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch detects no GPU.')" || exit 1

mkdir -p "$output_directory"
failed_parts=
for part in "${@:-${parts[@]}}"; do
  echo "== $part"
  run_part "$part" 2>&1 | tee "$output_directory/$part.txt" || failed_parts+=" $part"
done
if [ -n "$failed_parts" ]; then
  echo "Failed:$failed_parts" >&2
  exit 1
fi
