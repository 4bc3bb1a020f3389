//! The text forms of the vocabulary, as Slurm's users type and read them.
