"""Sockets and HTTP/1.1: accepting connections, reading requests, checking tokens and writing replies."""
