"""What all of Slurm's commands share: the declaration of options, their parser, help, errors and the client."""
