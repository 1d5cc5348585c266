"""A sidecar that runs each line that it receives in a shell, and sends back the output."""

import os
import socket
import subprocess
import sys

host, port = sys.argv[1], int(sys.argv[2])
with socket.create_server((host, port)) as server:
    print("listening", flush=True)
    while True:
        with server.accept()[0] as client:
            line = client.makefile().readline().strip()
            if line == "crash":
                os._exit(7)
            if line:
                ran = subprocess.run(["bash", "-c", line], capture_output=True, check=False)
                client.sendall(ran.stdout)
