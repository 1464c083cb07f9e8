micromamba env create --file environment.yml
micromamba activate feedline
pip install .    # or a git+ URL, or what `pip wheel --no-deps .` has built
