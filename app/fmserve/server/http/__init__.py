"""HTTP: the connection, the routes, the protocols and the console."""
