feedline dispatcher --port=5050 --fault_tolerant_mode --work_dir=/data/work --snapshot_root=/data/snapshots &
feedline worker --dispatcher_address=localhost:5050 &
