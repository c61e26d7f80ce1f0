"""HTTP: the application, and the replies and schemas that its routes and protocols share."""
