import os
import signal

from hypothesis import settings

from crossfield.jobs.environment import prepare_environment

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run side by side
prepare_environment()
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background job
    signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
