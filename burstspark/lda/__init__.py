"""TimeUserLDA and its baselines: the model, the Gibbs kernel and the AD-LDA rounds."""
