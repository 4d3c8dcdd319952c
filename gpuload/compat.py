"""A replacement for `proc_load.py`, the loader process of Theano-era video trainers."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NoReturn

from gpuload._base import checks
from gpuload._base.errors import LoaderError
from gpuload._compat import greeting, inputs, trainer
from gpuload._compat.port import first_message
from gpuload._compat.session import Session

__all__ = ["fun_load"]


def fun_load(config: Mapping[str, Any], sock_data_2: int = 5001) -> NoReturn:
    """Fill a trainer's PyCUDA buffer with batches. Run it as a `multiprocessing.Process`.

    It ends when the trainer does, or on `terminate()`. After any error the trainer's next
    `queue_l2t.get()` raises a `LoaderError`, and this function raises too.

    Args:
        config: `queue_t2l`, `queue_l2t`, `num_seq`, `num_timesteps`, `img_scale_x` (the rows),
            `img_scale_y`, `gpu` and `modal`; optionally `negate_flow_x`, `num_workers` and
            `timeout`.
        sock_data_2: The port on 127.0.0.1 to which the trainer sends `(shape, dtype, handle)`.
    """
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a dict, not {config!r:.60}")
    with trainer.ending_with_trainer():
        try:
            _serve(config, sock_data_2)
        except Exception as error:
            if "queue_l2t" in config:
                trainer.report(error, config["queue_l2t"], config.get("queue_t2l"))
            raise


def _serve(config: Mapping[str, Any], port: int | str) -> NoReturn:
    setup = inputs.read_config(config)
    port = int(port) if isinstance(port, str) and port.isdecimal() else port
    port = checks.whole("sock_data_2", port, most=65535)
    from_trainer, to_trainer = config["queue_t2l"], config["queue_l2t"]
    with closing(Session(setup)) as session:
        session.open(greeting.read_handle(first_message(port), setup.shape))
        while True:
            folders = inputs.read_folders(from_trainer.get(), setup.clips)
            session.prepare(inputs.read_clips(folders, from_trainer.get()))
            word = from_trainer.get()
            if not (isinstance(word, str) and word == "calc_finished"):
                raise LoaderError(
                    f"'calc_finished' must follow rand_param, not {word!r:.80}; ask for one batch "
                    "at a time"
                )
            session.copy()
            to_trainer.put("copy_finished")
