./run package conda    # into dist/conda/, from packaging/recipe.yaml
micromamba create --name feedline --channel ./dist/conda --channel conda-forge feedline tensorflow-cpu
