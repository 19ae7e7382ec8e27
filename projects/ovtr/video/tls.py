"""Certificate verification settings of network inputs."""

import os
import ssl

import certifi

CERTIFICATE_ERROR = (
    "the TLS handshake failed; the certificate may be untrusted or for another host. Trust it with "
    "SSL_CERT_FILE=certificate.pem, or set OVTR_TLS_VERIFY=0"
)


def find_ca_file() -> str | None:
    """Return the file of trusted certificates, or None if OVTR_TLS_VERIFY=0."""
    if os.environ.get("OVTR_TLS_VERIFY") == "0":
        return None
    # The default of PyAV's FFmpeg is a path on the machine that built it.
    return ssl.get_default_verify_paths().cafile or certifi.where()


def create_ssl_context() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=(ca_file := find_ca_file()))
    if ca_file is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
