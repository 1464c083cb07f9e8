#!/usr/bin/env bash
# Runs a training command in each of the job's tasks, beside a dispatcher and one worker on each
# node. The service ends with the training, whose exit status is the job's.
#
#   sbatch --nodes=2 --ntasks=8 --cpus-per-task=8 with-feedline.sbatch python train.py
#
# Submit it from a folder that all nodes share, with feedline on PATH. docs/deployment.md lists the
# variables that it reads and sets.
#SBATCH --job-name=feedline
set -euo pipefail

if (($# == 0)); then
  echo "Give the training command, as in: sbatch with-feedline.sbatch python train.py" >&2
  exit 2
fi

# Only its owner can enter it.
folder=$(mktemp -d "$PWD/.feedline-$SLURM_JOB_ID-XXXXXX")
# On this node's own disk, since a network file system may have no locks.
journal=$(mktemp -d --tmpdir "feedline-$SLURM_JOB_ID-XXXXXX")
finish() {
  trap '' TERM
  # Reaches the steps, and not this script. The workers get ten seconds to leave.
  scancel --quiet --signal=TERM "$SLURM_JOB_ID" || true
  for _ in {1..100}; do
    kill -0 "${workers:-}" 2>/dev/null || break
    sleep 0.1
  done
  jobs -pr | xargs --no-run-if-empty kill 2>/dev/null || true
  wait
  rm -rf "$folder" "$journal"
}
trap finish EXIT
trap 'exit 143' TERM

guard=()
if [[ ${FEEDLINE_NO_TOKEN:-} != 1 ]]; then
  # Every command and reader of the job finds its certificate and its token there.
  export FEEDLINE_CREDENTIALS=$folder/credentials FEEDLINE_TOKEN_FILE=$folder/credentials/token
  feedline credentials "$FEEDLINE_CREDENTIALS" >/dev/null
else
  # TensorFlow's own client can show neither, so the service admits only the job's nodes.
  unset FEEDLINE_CREDENTIALS
  addresses=$(srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" \
    --ntasks-per-node=1 hostname --all-ip-addresses | tr ' ' '\n' | grep . | paste -sd,)
  guard=("--allow_from=$addresses")
fi
read -ra dispatcher_flags <<<"${FEEDLINE_DISPATCHER_FLAGS:-}"
read -ra worker_flags <<<"${FEEDLINE_WORKER_FLAGS:-}"

export FEEDLINE_ADDRESS_FILE=$folder/address
start_dispatcher() {
  feedline dispatcher --host=0.0.0.0 --address_file="$FEEDLINE_ADDRESS_FILE" --work_dir="$journal" \
    "${guard[@]}" "${dispatcher_flags[@]}" &
  dispatcher=$!
}
start_dispatcher
until [[ -s $FEEDLINE_ADDRESS_FILE ]]; do
  kill -0 "$dispatcher" 2>/dev/null || exit 1
  sleep 0.1
done
FEEDLINE_SERVICE=grpc://$(<"$FEEDLINE_ADDRESS_FILE")
export FEEDLINE_SERVICE

# The workers share each node's cores with the trainers, outlive one another, and drain on SIGTERM.
srun --job-name=feedline-worker --overlap --whole --cpu-bind=none --kill-on-bad-exit=0 --wait=0 \
  --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
  feedline worker --dispatcher_address_file="$FEEDLINE_ADDRESS_FILE" "${worker_flags[@]}" &
workers=$!

srun --overlap --kill-on-bad-exit=1 "$@" &
training=$!

restarts_left=3
while kill -0 "$training" 2>/dev/null; do
  # After a crash it carries on from its journal, at the same port.
  if ! kill -0 "$dispatcher" 2>/dev/null && ! wait "$dispatcher" && ((restarts_left-- > 0)); then
    echo "Feedline's dispatcher has failed. Starting it again." >&2
    start_dispatcher
  fi
  # Trainers would wait for a service that is gone until the job's time limit.
  if ! kill -0 "$dispatcher" 2>/dev/null || ! kill -0 "$workers" 2>/dev/null; then
    echo "Feedline's dispatcher, or every worker, has ended before the training. See above." >&2
    exit 1
  fi
  sleep 1
done
wait "$training"
