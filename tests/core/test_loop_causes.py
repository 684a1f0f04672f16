import gc
import threading
import weakref

from headrace.core import loop_causes


class Table:
    pass


def test_looking_at_other_threads_keeps_none_of_their_variables():
    has_begun, may_end, tables = threading.Event(), threading.Event(), weakref.WeakSet()

    def work():
        table = Table()
        tables.add(table)
        has_begun.set()
        may_end.wait()

    thread = threading.Thread(target=work)
    gc.disable()
    try:
        thread.start()
        has_begun.wait()
        loop_causes.of_other_threads()
        may_end.set()
        thread.join()
        assert not tables
    finally:
        gc.enable()
