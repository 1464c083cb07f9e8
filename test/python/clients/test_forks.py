"""After a fork, arrays that came through shared memory behave as any others do."""

import feedline
import tensorflow as tf
from reading import run_script


def test_each_process_keeps_the_values_that_it_had_at_the_fork(one_worker):
    dataset = tf.data.Dataset.range(1, 1 << 20).map(lambda i: tf.fill([8192], i))
    script = """
        import os, sys, traceback, feedline

        def fork(check):
            '''Returns a function that lets the child run, and waits for it.'''
            wait, go = os.pipe()
            if child := os.fork():
                return lambda: os.write(go, b".") and os.waitpid(child, 0)[1] == 0
            try:
                os.read(wait, 1)
                check()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

        def holds(array, value):
            assert set(array.tolist()) == {value}, (set(array.tolist()), value)

        def is_shared(array):
            for line in open("/proc/self/maps"):
                start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
                if start <= array.ctypes.data < end:
                    return "memfd:feedline" in line

        reader = feedline.read(*sys.argv[1:], "parallel_epochs", transport="shm", buffer_bytes=1)
        kept, dropped = [next(reader) for _ in range(10)][-2:]
        assert is_shared(kept) and is_shared(dropped)

        def first():
            global kept
            holds(kept, 9), holds(dropped, 10)
            dropped[:] = -10
            grandchild = fork(lambda: holds(dropped, -10))
            dropped[:] = -11
            assert grandchild()
            kept[:] = -9
            del kept

        first_child = fork(first)
        kept[:] = 90
        del dropped
        # These take the dropped one's place.
        later = [next(reader) for _ in range(100)]
        second_child = fork(lambda: [holds(kept, 90), *map(holds, later, range(11, 111))])
        kept[:] = 900
        reader.close()
        del later
        third_child = fork(lambda: holds(kept, 900))
        assert first_child() and second_child()
        holds(kept, 900)
        assert is_shared(kept)
        del kept
        assert third_child()
    """
    dataset_id = feedline.register_dataset(one_worker.service, dataset).numpy().decode()
    run_script(script, one_worker.service, dataset_id)
