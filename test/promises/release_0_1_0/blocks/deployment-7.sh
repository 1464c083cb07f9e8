feedline worker --dispatcher_address="$DISPATCHER"

feedline register "$DISPATCHER" --tf_job="$JOB" --tf_task="$INDEX" &&
  TF_CONFIG=$(feedline cluster-spec "$DISPATCHER" --expect=worker=4,ps=1 --tf_job="$JOB" --tf_task="$INDEX") &&
  export TF_CONFIG && exec python train.py    # for ps: exec feedline server
