feedline dispatcher --port=5050
feedline worker --dispatcher_address=localhost:5050
feedline up --workers=2 --port=5050      # both, in one process
feedline status localhost:5050
