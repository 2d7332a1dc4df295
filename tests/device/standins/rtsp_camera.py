"""An RTSP camera on loopback: JPEG over RTP (RFC 2435), interleaved on the TCP connection."""

import base64
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from itertools import count

import cv2

FPS, QUALITY, CHUNK = 30, 50, 30_000
SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 26\r\na=control:video\r\n"


class RtspCamera(socketserver.ThreadingTCPServer):
    """Sends `picture(n)` as its nth frame, given the right credentials. Hangs up while not `up`."""

    daemon_threads = True

    def __init__(self, picture, credentials):
        super().__init__(("127.0.0.1", 0), _Session)
        self.picture, self.up, self.sent = picture, True, 0
        self.authorization = b"Basic " + base64.b64encode(credentials.encode())
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.up = False
        self.shutdown()
        self.server_close()


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while self.server.up and (request := self._request()):
                self._reply(request)
                if request.startswith(b"PLAY"):
                    self._play()

    def _request(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line)
        return b"".join(lines)

    def _reply(self, request):
        status, body = "200 OK", SDP if request.startswith(b"DESCRIBE") else ""
        headers = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
        if self.server.authorization not in request:
            status, headers, body = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', ""
        cseq = int(re.search(rb"CSeq: (\d+)", request)[1])
        head = f"RTSP/1.0 {status}\r\nCSeq: {cseq}\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write((head + body).encode())

    def _play(self):
        began_s, packets = time.monotonic(), count()
        while self.server.up:
            image = self.server.picture(self.server.sent)
            jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
            scan = jpeg[jpeg.index(b"\xff\xda") + 14 :]
            clock = round((time.monotonic() - began_s) * 90_000)
            for offset in range(0, len(scan), CHUNK):
                last = offset + CHUNK >= len(scan)
                rtp = struct.pack(">BBHII", 0x80, 26 | last << 7, next(packets) % 2**16, clock, 1)
                rtp += struct.pack(">IBBBB", offset, 1, QUALITY, image.shape[1] // 8, image.shape[0] // 8)
                rtp += scan[offset : offset + CHUNK]
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
            self.server.sent += 1
            time.sleep(1 / FPS)
