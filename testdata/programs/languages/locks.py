# Usage: locks.py CASE. Two threads each take a lock, and then the other's.
import sys
import threading

make = threading.Lock if sys.argv[1] == "plain" else threading.RLock
accounts, journal = make(), make()
together = threading.Barrier(3)


def transfer():
    with accounts:
        together.wait()
        journal.acquire(timeout=86400 if sys.argv[1] == "timed" else -1)


def audit():
    with journal:
        together.wait()
        with accounts:
            pass


threading.Thread(target=transfer).start()
threading.Thread(target=audit).start()
together.wait()
print("ready", flush=True)
