# On one machine. The last two flags let trainers carry on after its restart.
feedline dispatcher --host=0.0.0.0 --port=5050 --work_dir=state --fault_tolerant_mode
# On each input machine. On SIGTERM it hands back its work before it exits.
feedline worker --dispatcher_address=HOST:5050 --drain_timeout_ms=25000
# Load-tests it, or TensorFlow's own service.
feedline bench HOST:5050 --readers=100
