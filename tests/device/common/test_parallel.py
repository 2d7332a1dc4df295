import threading
from contextlib import closing
from itertools import count

from walnut_edge.common.parallel import in_order


def test_results_keep_their_order_when_work_finishes_out_of_order():
    second_done = threading.Event()

    def work(item):
        assert item or second_done.wait(10)
        second_done.set()
        return item

    assert [future.result() for future in in_order(work, range(50), 2)] == list(range(50))


def test_it_reads_only_a_little_ahead():
    items = count()
    with closing(in_order(str, items, 2)) as futures:
        assert next(futures).result() == "0"
    assert next(items) < 16
