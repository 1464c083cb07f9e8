#!/usr/bin/env bash
# Runs a training command in each of the job's tasks, beside a dispatcher and one worker on each
# node. The service ends with the training, whose exit status is the job's.
#
#   sbatch --nodes=2 --ntasks=8 --cpus-per-task=8 with-feedline.sbatch python train.py
#
# Submit it from a folder that all nodes share, with feedline on PATH. It needs Slurm 22.05 or later.
# docs/deployment.md lists the variables that it reads and sets.
#SBATCH --job-name=feedline
set -euo pipefail

if (($# == 0)); then
  echo "Give the training command, as in: sbatch with-feedline.sbatch python train.py" >&2
  exit 2
fi

# Before then, --overlap shares no memory, so the trainers would wait for the workers to end.
version=$(srun --version)
if ! printf '%s\n' 22.05 "${version##* }" | sort --version-sort --check=silent; then
  echo "This recipe needs Slurm 22.05 or later, and this is $version. Upgrade it, or run the" \
    "workers as a job of their own." >&2
  exit 2
fi

# One task on each node, with all of the job's cores and memory there, and no GPU. srun would take
# the trainers' shape from these variables, and then refuse the step or ignore --whole.
on_each_node=(
  env -u SLURM_CPUS_PER_TASK -u SRUN_CPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_TRES_BIND
  -u SLURM_NTASKS_PER_GPU -u SLURM_NTASKS_PER_TRES -u SLURM_CPUS_PER_GPU -u SLURM_MEM_PER_GPU
  -u SLURM_GPUS -u SLURM_GPUS_PER_NODE -u SLURM_GPUS_PER_SOCKET -u SLURM_GPUS_PER_TASK
  -u SLURM_GPU_BIND -u SLURM_GPU_FREQ -u SLURM_DISTRIBUTION
  srun --overlap --whole --gres=none --cpu-bind=none
  --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1
)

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
  addresses=$("${on_each_node[@]}" hostname --all-ip-addresses | tr ' ' '\n' | grep . | paste -sd,)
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
"${on_each_node[@]}" --job-name=feedline-worker --kill-on-bad-exit=0 --wait=0 \
  feedline worker --dispatcher_address_file="$FEEDLINE_ADDRESS_FILE" "${worker_flags[@]}" &
workers=$!
# If the trainers' step came first, it would leave this one no memory.
until [[ $(squeue --steps --jobs="$SLURM_JOB_ID" --noheader --format=%j) == *feedline-worker* ]]; do
  kill -0 "$workers" 2>/dev/null || exit 1
  sleep 0.5
done

# In 22.05 and 23.02, srun does not inherit --cpus-per-task. But a job whose tasks are counted from
# its GPUs may have been given fewer cores than that, and then the step must not ask for them.
cores=()
tasks_here=${SLURM_TASKS_PER_NODE%%[(,]*}
if [[ ${SLURM_CPUS_PER_TASK:-} ]] && ((tasks_here * SLURM_CPUS_PER_TASK <= SLURM_CPUS_ON_NODE)); then
  cores=("--cpus-per-task=$SLURM_CPUS_PER_TASK")
fi
# The workers' --overlap is enough. With its own, this step would not get all of a job's --gpus.
srun --kill-on-bad-exit=1 "${cores[@]}" "$@" &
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
