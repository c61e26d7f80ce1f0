"""Other trainers' models. One module reads each format into `Weights`, and `convert` makes a model of those."""
