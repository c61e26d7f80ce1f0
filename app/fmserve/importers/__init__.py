"""Other trainers' models. One module reads each format into `ImportedWeights`, and `convert` makes a model of those."""
