./run exec feedline up --workers=2 --port=5050 &
./run exec python examples/train_keras.py localhost:5050
./run exec python examples/register_digits.py localhost:5050   # for the next two
./run exec python examples/train_jax.py localhost:5050
./run exec torchrun --nproc-per-node=2 examples/train_torch.py localhost:5050
