"""One module for each kind of learning. `base.Task` says what each of them owns."""
