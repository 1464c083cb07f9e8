feedline register HOST:5050 --tf_job=worker --tf_task=$i     # prints the address that it chose
TF_CONFIG=$(feedline cluster-spec HOST:5050 --expect=worker=2 --tf_job=worker --tf_task=$i) &&
  export TF_CONFIG && python train.py
