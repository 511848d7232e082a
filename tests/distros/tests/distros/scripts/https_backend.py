"""Responds to every HTTPS request with `ok`. Usage: https_backend.py ADDRESS PORT PEM_FILE"""

import socket
import ssl
import sys

listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[3])
while True:
    try:
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
    except OSError:
        # A health check may disconnect before the TLS handshake ends.
        pass
