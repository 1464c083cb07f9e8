feedline status localhost:5050
