feedline profile WORKER:PORT DISPATCHER:PORT --duration=5s
