"""Makes 10.99.0.2 a distant mirror of 10.99.0.1. Usage: far_link.py ONE_WAY_SECONDS

Each packet to the mirror comes back late, with its two addresses swapped. That leaves its checksums
valid, and needs no queueing discipline in the kernel.
"""

import fcntl
import os
import struct
import subprocess
import sys
import threading

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000

device = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"far", IFF_TUN | IFF_NO_PI))
subprocess.run("ip address add 10.99.0.1/24 dev far && ip link set far up", shell=True, check=True)
print("ready", flush=True)
while packet := os.read(device, 1 << 16):
    if packet[0] >> 4 == 4:
        mirrored = packet[:12] + packet[16:20] + packet[12:16] + packet[20:]
        threading.Timer(float(sys.argv[1]), os.write, [device, mirrored]).start()
