./run package reader    # into dist/; needs micromamba, mamba or conda, and fetches no TensorFlow
python3 -m venv trainer
trainer/bin/pip install --find-links=dist feedline==0.1.0+reader
