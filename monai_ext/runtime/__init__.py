"""The process and its hardware: errors, logging, devices, threads and distributed ranks."""
