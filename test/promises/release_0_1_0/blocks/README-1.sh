./run demo    # trains a Keras model from a dispatcher and two workers
./run test    # runs every test
