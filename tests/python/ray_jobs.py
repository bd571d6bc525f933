"""The programs that test_ray.py runs, so that Ray is never in the tests' own process."""

import contextlib
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np

import ingot.ray
from ingot._ray_local import kept_local


def two_nodes():
    with kept_local():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        cluster.add_node(num_cpus=2, include_dashboard=False, resources={"place": 1})
        cluster.add_node(num_cpus=2, resources={"place": 1})
    print(cluster.address, flush=True)
    threading.Event().wait()


def score(address, engine, folder):
    """Scores x.npy with a worker on each node, of which the first to reach its third batch is killed in it."""
    import ray

    folder = Path(folder)

    class Doomed(ingot.ray.Predictor):
        batches = 0

        def __call__(self, batch):
            result = super().__call__(batch)
            self.batches += 1
            if self.batches == 3 and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result | {"node": np.full(len(batch["id"]), ray.get_runtime_context().get_node_id())}

    ray.init(address)
    x = np.load(folder / "x.npy")
    rows = ray.data.from_items([{"id": index, "x": row} for index, row in enumerate(x)], override_num_blocks=40)
    scored = rows.map_batches(
        Doomed,
        fn_constructor_args=[engine],
        fn_constructor_kwargs={"device": "cpu"},
        batch_size=16,
        compute=ray.data.ActorPoolStrategy(size=2),
        resources={"place": 1},
    ).take_all()
    np.savez(folder / "scored.npz", **{name: [row[name] for row in scored] for name in scored[0]})


def application(address, engine):
    import ray
    from ray import serve

    ray.init(address)
    serve.run(ingot.ray.application(engine, name="scorer", device="cuda"), name="own", route_prefix="/own")
    print("running", flush=True)
    try:
        threading.Event().wait()
    finally:
        serve.delete("own")


if __name__ == "__main__":
    # The tests stop these programs with SIGINT, which a script's background job begins by ignoring.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        globals()[sys.argv[1]](*sys.argv[2:])
