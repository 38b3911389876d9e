"""The image's health check: status 0 if the service in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

port = int(os.environ.get("BSIWATCH_PORT") or 8000)
connection = HTTPConnection("127.0.0.1", port, timeout=4)
if os.environ.get("BSIWATCH_TLS_CERT"):
    # The certificate names the public address, and nothing secret is sent.
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, timeout=4, context=unchecked)
try:
    connection.request("GET", "/readyz")
    answer = connection.getresponse()
    print(answer.read().decode())
except (OSError, HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(answer.status != 200)
