./run exec sbatch --nodes=2 --ntasks=2 deploy/slurm/with-feedline.sbatch python deploy/slurm/train.py
