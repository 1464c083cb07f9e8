feedline dispatcher --host=0.0.0.0 --port_range=5050-5099 --address_file=shared/address
feedline worker --dispatcher_address_file=shared/address
