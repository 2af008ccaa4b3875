"""An ordinary JAX job on two processes: collectives, sharded training and a ragged all-to-all.

usage: tutti run python jax_ranks.py RANK PORT [SCENARIO...]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

RANKS = 2


def spread(mesh, array, spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)


def on_each_rank(mesh, function, *arrays):
    """Rank r computes with row r of each array. Returns this rank's result."""
    mapped = jax.shard_map(
        lambda *rows: function(*(row[0] for row in rows))[None],
        mesh=mesh,
        in_specs=Spec("ranks"),
        out_specs=Spec("ranks"),
        check_vma=False,
    )
    result = jax.jit(mapped)(*(spread(mesh, array, Spec("ranks")) for array in arrays))
    return np.asarray(result.addressable_data(0))[0]


def collectives(mesh, rank):
    for width in (3, 1_000_003):
        values = np.arange(RANKS * RANKS * width, dtype=np.float32).reshape(RANKS, RANKS, width)
        cases = [
            (lambda own: lax.psum(own, "ranks"), values.sum(0)),
            (lambda own: lax.pmax(own, "ranks"), values.max(0)),
            (lambda own: lax.all_gather(own, "ranks"), values),
            (lambda own: lax.psum_scatter(own, "ranks"), values.sum(0)[rank]),
            (lambda own: lax.all_to_all(own, "ranks", 0, 0), values[:, rank]),
            (lambda own: lax.ppermute(own, "ranks", [(0, 1), (1, 0)]), values[1 - rank]),
        ]
        for function, expected in cases:
            np.testing.assert_array_equal(on_each_rank(mesh, function, values), expected)


def loss_of(weights, batch):
    outputs = jnp.tanh(batch @ weights[0]) @ weights[1]
    return jnp.mean((outputs - jnp.roll(batch, 1, 1)) ** 2)


@jax.jit
def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - 8 * gradient, weights, gradients), loss


def losses_of(weights, batch):
    losses = []
    for _ in range(10):
        weights, loss = step(weights, batch)
        losses.append(float(loss))
    return losses


def training(mesh, _):
    """The weights and the batch are sharded, and the losses are those of one device."""
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.03, (512, 512)).astype(np.float32) for _ in range(2)]
    batch = random.normal(0, 1, (64, 512)).astype(np.float32)
    alone = losses_of(weights, batch)
    sharded = [spread(mesh, array, Spec("ranks")) for array in (*weights, batch)]
    np.testing.assert_allclose(losses_of(sharded[:2], sharded[2]), alone, rtol=1e-3)
    assert alone[-1] < 0.9 * alone[0], alone


def ragged(mesh, rank):
    """Each rank sends each other another number of rows, as a mixture of experts does."""
    counts = np.array([[5, 300], [41, 0]], dtype=np.int32)
    starts = counts.cumsum(1, dtype=np.int32) - counts
    targets = counts.cumsum(0, dtype=np.int32) - counts
    rows = np.arange(RANKS * 512 * 128, dtype=np.float32).reshape(RANKS, 512, 128)
    expected = np.full_like(rows[rank], -1)
    for peer in range(RANKS):
        sent = rows[peer, starts[peer, rank] :][: counts[peer, rank]]
        expected[targets[peer, rank] :][: len(sent)] = sent
    received = on_each_rank(
        mesh,
        lambda *own: lax.ragged_all_to_all(*own, axis_name="ranks"),
        *(rows, np.full_like(rows, -1), starts, counts, targets, counts.T.copy()),
    )
    np.testing.assert_array_equal(received, expected)


def main(rank, port, *names):
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        RANKS,
        int(rank),
        local_device_ids=0,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
    )
    mesh = Mesh(np.array(jax.devices()), ("ranks",))
    for scenario in (collectives, training, ragged):
        if scenario.__name__ in names or not names:
            scenario(mesh, int(rank))
            print("passed:", scenario.__name__, flush=True)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
