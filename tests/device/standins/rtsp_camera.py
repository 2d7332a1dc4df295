"""An RTSP camera on loopback: JPEG, H.264 or H.265 over RTP, interleaved on the TCP connection."""

import base64
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count, groupby

import av
import cv2

FPS, CLOCK_HZ = 30, 90_000
SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP {}\r\n{}a=control:video\r\n"


class Jpeg:
    """Encodes `picture(n)` as the nth frame, packed as in RFC 2435."""

    payload_type, attributes = 26, ""
    QUALITY, CHUNK = 50, 30_000

    def __init__(self, picture):
        self.picture = picture

    def payloads(self, n):
        image = self.picture(n)
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.QUALITY])[1].tobytes()
        scan, blocks = jpeg[jpeg.index(b"\xff\xda") + 14 :], (image.shape[1] // 8, image.shape[0] // 8)
        return [
            struct.pack(">IBBBB", offset, 1, self.QUALITY, *blocks) + scan[offset : offset + self.CHUNK]
            for offset in range(0, len(scan), self.CHUNK)
        ]


class Clip:
    """Loops pictures encoded as "h264" (RFC 6184) or "h265" (RFC 7798). Their size may change."""

    payload_type = 96
    CHUNK = 400

    def __init__(self, codec, pictures, key_every, parameter_sets_in_sdp=True):
        self._hevc = codec == "h265"
        self._frames = [
            [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for _, same_size in groupby(pictures, lambda picture: picture.shape)
            for packet in self._encode(list(same_size), key_every)
        ]
        sets = {self._type(unit): base64.b64encode(unit).decode() for unit in self._frames[0]}
        self.attributes = f"a=rtpmap:96 {codec.upper()}/{CLOCK_HZ}\r\n"
        if parameter_sets_in_sdp and self._hevc:
            self.attributes += f"a=fmtp:96 sprop-vps={sets[32]};sprop-sps={sets[33]};sprop-pps={sets[34]}\r\n"
        elif parameter_sets_in_sdp:
            self.attributes += f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={sets[7]},{sets[8]}\r\n"

    def _encode(self, pictures, key_every):
        name = "x265" if self._hevc else "x264"
        encoder = av.CodecContext.create(f"lib{name}", "w")
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, FPS), 1
        params = f"keyint={key_every}:min-keyint={key_every}:scenecut=0:open-gop=0:repeat-headers=1:qp=20"
        params += ":log-level=none:pools=none:info=0" if self._hevc else ""
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", f"{name}-params": params}
        for n, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "bgr24")
            frame.pts = n
            yield from encoder.encode(frame)
        yield from encoder.encode(None)

    def _type(self, unit):
        return unit[0] >> 1 & 63 if self._hevc else unit[0] & 31

    def payloads(self, n):
        return [part for unit in self._frames[n % len(self._frames)] for part in self._fragments(unit)]

    def _fragments(self, unit):
        if len(unit) <= 2 * self.CHUNK:
            return [unit]
        header = bytes([49 << 1, unit[1]] if self._hevc else [unit[0] & 224 | 28])
        starts = range(len(header), len(unit), self.CHUNK)
        return [
            header
            + bytes([self._type(unit) | (start == starts[0]) << 7 | (start == starts[-1]) << 6])
            + unit[start : start + self.CHUNK]
            for start in starts
        ]


class RtspCamera(socketserver.ThreadingTCPServer):
    """Plays `video` from frame `first` to `last`, or for ever, to each client that has the credentials.

    It hangs up while not `up`.
    """

    daemon_threads = True

    def __init__(
        self, video, credentials="a:b", first=0, last=None, backlog=0, lost=None, unsent=(), late_s=None
    ):
        super().__init__(("127.0.0.1", 0), _Session)
        self.video, self.first, self.last = video, first, last
        self.backlog = backlog  # this many old frames are sent at once to a new client
        self.lost = lost or {}  # frame: the slice of its packets that never arrives
        self.unsent = unsent  # frames that are lost with no gap in the packets' numbers
        self.late_s = late_s or {}  # frame: how long it is held up, and the others behind it
        self.up, self.sent, self.restarts = True, 0, 0
        self.taken_s = {}  # frame: when it was taken
        self.authorization = b"Basic " + base64.b64encode(credentials.encode())
        self.url = f"rtsp://{credentials}@127.0.0.1:{self.server_address[1]}/main"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def fall_silent(self):
        """Abandons the open connections without hanging up, as a camera does when it restarts."""
        self.restarts += 1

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
                    return

    def _request(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line)
        return b"".join(lines)

    def _reply(self, request):
        sdp = SDP.format(self.server.video.payload_type, self.server.video.attributes)
        status, body = "200 OK", sdp if request.startswith(b"DESCRIBE") else ""
        headers = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
        if self.server.authorization not in request:
            status, headers, body = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', ""
        cseq = int(re.search(rb"CSeq: (\d+)", request)[1])
        head = f"RTSP/1.0 {status}\r\nCSeq: {cseq}\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write((head + body).encode())

    def _play(self):
        camera, sequence, restarts = self.server, count(), self.server.restarts
        began_s = time.monotonic() - (camera.first + camera.backlog) / FPS
        for n in count(camera.first):
            camera.taken_s[n] = began_s + n / FPS
            time.sleep(max(0, camera.taken_s[n] + camera.late_s.get(n, 0) - time.monotonic()))
            if camera.restarts > restarts:
                self.rfile.read()
                return
            if not camera.up:
                return
            payloads, packets = [] if n in camera.unsent else camera.video.payloads(n), []
            for index, payload in enumerate(payloads, 1):
                kind = camera.video.payload_type | (index == len(payloads)) << 7
                rtp = struct.pack(">BBHII", 0x80, kind, next(sequence) % 2**16, (n + 99) * CLOCK_HZ // FPS, 1)
                packets.append(struct.pack(">cBH", b"$", 0, len(rtp + payload)) + rtp + payload)
            del packets[camera.lost.get(n, slice(0))]
            self.wfile.write(b"".join(packets))
            camera.sent += 1
            if n == camera.last:
                return
