feedline dispatcher --port=5050 --work_dir=/var/lib/feedline --fault_tolerant_mode
feedline worker --dispatcher_address=localhost:5050 --drain_timeout_ms=25000
