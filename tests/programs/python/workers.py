"""Calls the library built from library.cu:  workers.py LIBRARY here|fork|spawn [wild]"""

import ctypes
import multiprocessing
import sys


def work(path, factor, is_wild):
    print("result", ctypes.CDLL(path).work(factor, is_wild), flush=True)


if __name__ == "__main__":
    path, method, *wild = sys.argv[1:]
    if method == "here":
        work(path, 2, bool(wild))
    else:
        worker = multiprocessing.get_context(method).Process(target=work, args=(path, 4, bool(wild)))
        worker.start()
        worker.join(20)
        worker.kill()
