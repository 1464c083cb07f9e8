jobs='dispatcher|localhost:5050,data_worker|localhost:5051;localhost:5052,ps|localhost:2222'
feedline server --tf_jobs="$jobs" --tf_job=dispatcher &
feedline server --tf_jobs="$jobs" --tf_job=data_worker --tf_task=0 &
feedline server --tf_jobs="$jobs" --tf_job=data_worker --tf_task=1 &
feedline server --tf_jobs="$jobs" --tf_job=ps --num_cpus=2 &
