import pytest
import torch


@pytest.fixture
def one_thread():
    """As in the processes that the tests start: the number of threads decides how sums round."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
