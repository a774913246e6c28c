#!/usr/bin/env bash
# Runs `dsgp fit` on a Dask cluster inside one allocation, and requeues until the fit is done.
# Usage, from the root of the clone:  sbatch deploy/slurm/fit.sbatch DATA -o MODEL [fit options]
#SBATCH --job-name=dsgp
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

deploy=${DSGP_DEPLOY:-deploy}
checkpoint=${DSGP_CHECKPOINT:-dsgp-$SLURM_JOB_ID.checkpoint}

# The key and the scheduler's address: on the shared disk, private, and new for each run.
run=$(mktemp -d "$PWD/.dsgp-run.XXXXXX")
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$run"' EXIT
"$deploy/make-tls.sh" "$run/tls"
export DASK_CONFIG=$run/tls/dask.yaml DASK_LOGGING__DISTRIBUTED=warning
# Lets a worker reuse the memory of its temporary arrays.
export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432

shared=(--scheduler-file "$run/scheduler.json" --protocol tls)
shared+=(--no-dashboard --dashboard-address 127.0.0.1:0)
[[ -z ${DSGP_INTERFACE:-} ]] || shared+=(--interface "$DSGP_INTERFACE")
memory=$((${SLURM_MEM_PER_CPU:-1024} * SLURM_CPUS_PER_TASK))MiB

dask scheduler "${shared[@]}" --port 0 &
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    dask worker "${shared[@]}" --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" &
dsgp fit "$@" --checkpoint "$checkpoint" --scheduler-file "$run/scheduler.json" \
    --wait-for-workers "$SLURM_NTASKS" --wait-timeout 300 &
fit=$!

# SLURM's warning of the time limit interrupts `wait`, so wait again for the fit's own status.
warned=false status=0
trap 'warned=true; kill -TERM $fit 2>/dev/null || true' USR1
wait $fit || status=$?
if $warned; then
    status=0
    wait $fit || status=$?
fi

# 143 is a fit that was stopped before it had begun.
if ((status == 75)) || { $warned && ((status == 143)); }; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
