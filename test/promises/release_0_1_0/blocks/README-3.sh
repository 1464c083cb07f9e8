./run exec feedline up --workers=2 --port=5050
